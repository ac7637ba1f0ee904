package ev_test

// An rpcExchange is a line to the server, and its answer unless there is none.
type rpcExchange struct{ request, response string }

const (
	rpcParseError = `{"jsonrpc": "2.0", "error": {"code": -32700, "message": "Parse error"}, "id": null}`
	rpcInvalid    = `{"jsonrpc": "2.0", "error": {"code": -32600, "message": "Invalid Request"}, "id": null}`
)

// specifiedExchanges are the examples in section 7 of the JSON-RPC 2.0 specification.
var specifiedExchanges = []rpcExchange{
	{`{"jsonrpc": "2.0", "method": "subtract", "params": [42, 23], "id": 1}`, `{"jsonrpc": "2.0", "result": 19, "id": 1}`},
	{`{"jsonrpc": "2.0", "method": "subtract", "params": [23, 42], "id": 2}`, `{"jsonrpc": "2.0", "result": -19, "id": 2}`},
	{`{"jsonrpc": "2.0", "method": "subtract", "params": {"subtrahend": 23, "minuend": 42}, "id": 3}`, `{"jsonrpc": "2.0", "result": 19, "id": 3}`},
	{`{"jsonrpc": "2.0", "method": "subtract", "params": {"minuend": 42, "subtrahend": 23}, "id": 4}`, `{"jsonrpc": "2.0", "result": 19, "id": 4}`},
	{`{"jsonrpc": "2.0", "method": "update", "params": [1,2,3,4,5]}`, ``},
	{`{"jsonrpc": "2.0", "method": "foobar"}`, ``},
	{`{"jsonrpc": "2.0", "method": "foobar", "id": "1"}`, `{"jsonrpc": "2.0", "error": {"code": -32601, "message": "Method not found"}, "id": "1"}`},
	{`{"jsonrpc": "2.0", "method": "foobar, "params": "bar", "baz]`, rpcParseError},
	{`{"jsonrpc": "2.0", "method": 1, "params": "bar"}`, rpcInvalid},
	{`[{"jsonrpc": "2.0", "method": "sum", "params": [1,2,4], "id": "1"}, {"jsonrpc": "2.0", "method"]`, rpcParseError},
	{`[]`, rpcInvalid},
	{`[1]`, `[` + rpcInvalid + `]`},
	{`[1,2,3]`, `[` + rpcInvalid + `,` + rpcInvalid + `,` + rpcInvalid + `]`},
	{
		`[{"jsonrpc": "2.0", "method": "sum", "params": [1,2,4], "id": "1"},` +
			`{"jsonrpc": "2.0", "method": "notify_hello", "params": [7]},` +
			`{"jsonrpc": "2.0", "method": "subtract", "params": [42,23], "id": "2"},` +
			`{"foo": "boo"},` +
			`{"jsonrpc": "2.0", "method": "foo.get", "params": {"name": "myself"}, "id": "5"},` +
			`{"jsonrpc": "2.0", "method": "get_data", "id": "9"}]`,
		`[{"jsonrpc": "2.0", "result": 7, "id": "1"},
		  {"jsonrpc": "2.0", "result": 19, "id": "2"},` + rpcInvalid + `,
		  {"jsonrpc": "2.0", "error": {"code": -32601, "message": "Method not found"}, "id": "5"},
		  {"jsonrpc": "2.0", "result": ["hello", 5], "id": "9"}]`,
	},
	{`[{"jsonrpc": "2.0", "method": "notify_sum", "params": [1,2,4]}, {"jsonrpc": "2.0", "method": "notify_hello", "params": [7]}]`, ``},
}

// furtherExchanges follow from its other sections. The data of errors is not compared.
var furtherExchanges = []rpcExchange{
	{`{"jsonrpc":"2.0","method":"sum","id":null}`, `{"jsonrpc":"2.0","result":0,"id":null}`},
	{`{"jsonrpc":"2.0","method":"sum","params":null,"id":123456789012345678901234567890.5}`, `{"jsonrpc":"2.0","result":0,"id":123456789012345678901234567890.5}`},
	{` {"jsonrpc":"\u0032.0","method":"s\u0075m","id":"\n"} ` + "\r", `{"jsonrpc":"2.0","result":0,"id":"\n"}`},
	{`{"jsonrpc":"2.0","method":"sum","Id":1}`, ``},
	{`{"jsonrpc":"2.0","Method":"sum"}`, rpcInvalid},
	{`{"jsonrpc":"2.0","method":"sum","id":[1]}`, rpcInvalid},
	{`{"jsonrpc":"2.0","method":"sum","id":true}`, rpcInvalid},
	{`{"jsonrpc":2.0,"method":"sum"}`, rpcInvalid},
	{`{"method":"sum","id":7}`, `{"jsonrpc":"2.0","error":{"code":-32600,"message":"Invalid Request"},"id":7}`},
	{`null`, rpcInvalid},
	{`[[]]`, `[` + rpcInvalid + `]`},
	{`{} {}`, rpcParseError},
	{" \t", ``},
	{rpcInvalid, ``},
	{`{"jsonrpc":"2.0","result":1,"id":99}`, ``},
	{`{"jsonrpc":"2.0","method":"sum","params":["a"]}`, ``},
	{`{"jsonrpc":"2.0","method":"sum","params":["a"],"id":1}`, `{"jsonrpc":"2.0","error":{"code":-32602,"message":"Invalid params"},"id":1}`},
	{`{"jsonrpc":"2.0","method":"fail","id":1}`, `{"jsonrpc":"2.0","error":{"code":-32000,"message":"two\nlines"},"id":1}`},
	{`{"jsonrpc":"2.0","method":"unencodable","id":1}`, `{"jsonrpc":"2.0","error":{"code":-32603,"message":"Internal error"},"id":1}`},
	{
		`[{"jsonrpc":"2.0","method":"later","id":1},{"jsonrpc":"2.0","method":"sum","id":2}]`,
		`[{"jsonrpc":"2.0","result":0,"id":2},{"jsonrpc":"2.0","result":"late","id":1}]`,
	},
}
