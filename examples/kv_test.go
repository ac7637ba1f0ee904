package examples

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"
)

func (t rig) kv() string { return t.start("kv", "127.0.0.1:0").address() }

func command(words ...string) string {
	text := fmt.Sprintf("*%d\r\n", len(words))
	for _, word := range words {
		text += fmt.Sprintf("$%d\r\n%s\r\n", len(word), word)
	}
	return text
}

func TestKVCommandsInOnePipelineOrByteByByte(t *testing.T) {
	var requests, replies string
	for _, step := range [][2]string{
		{"ping\r\n\r\n*0\r\n*-1\r\n", "+PONG"},
		{command("PING", ""), "$0\r\n"},
		{command("GET", "k"), "$-1"},
		{command("SET", "k", "a\r\n*b"), "+OK"},
		{"GET k\n", "$5\r\na\r\n*b"},
		{"TTL k\n", ":-1"},
		{"EXPIRE k 1000\n", ":1"},
		{"SET k again\n", "+OK"},
		{"TTL k\n", ":-1"},
		{"SET k v EX 0\n", "-ERR invalid expire time in 'set' command"},
		{"SET k v EX +5\n", "-ERR value is not an integer or out of range"},
		{"SET k v EX 1 PX 2\n", "-ERR syntax error"},
		{"SET k v EX\n", "-ERR syntax error"},
		{"EXPIRE k 9999999999999\n", ":1"},
		{"EXPIRE k -1\n", ":1"},
		{"EXPIRE k 1\n", ":0"},
		{"TTL k\n", ":-2"},
		{"SET a 1\nSET b 2 ex 1000\n", "+OK\r\n+OK"},
		{command("DEL", "a", "b", "c"), ":2"},
		{`SET "a b" c"\x41\xZ\n\""` + "\n", "+OK"},
		{"GET 'a b'\n", "$6\r\ncAxZ\n\""},
		{`ECHO 'it\'s\n'` + "\n", "$6\r\nit's\\n"},
		{"GET\n", "-ERR wrong number of arguments for 'get' command"},
		{command("HELLO\r\n", "3"), "-ERR unknown command 'HELLO  '"},
		{"INFO\n", "$26\r\n# Persistence\r\nloading:0\r\n"},
	} {
		requests, replies = requests+step[0], replies+step[1]+"\r\n"
	}
	eachBackend(t, func(t rig) {
		address := t.kv()
		c, pacer := t.dial(address), t.dial(address)
		c.send(requests).expect(replies)
		for i := range requests {
			c.send(requests[i : i+1])
			pacer.send("PING\n").expect("+PONG\r\n") // so that the server reads each byte alone
		}
		c.expect(replies)
	})
}

func TestKVKeysExpireUnlessSetAgain(t *testing.T) {
	eachBackend(t, func(t rig) {
		c, began := t.dial(t.kv()), time.Now()
		c.send("SET kept 1 PX 20\nSET kept 2\nSET gone 3 PX 50\n").expect("+OK\r\n+OK\r\n+OK\r\n")
		for c.send("TTL gone\n").find(`:(-?\d+)`) != "-2" {
			time.Sleep(time.Millisecond)
		}
		if time.Since(began) < 50*time.Millisecond {
			t.Error("the key expired early")
		}
		c.send("GET kept\n").expect("$1\r\n2\r\n")
	})
}

func TestKVTakesAWholePipelineBeforeItsClientReads(t *testing.T) {
	value := strings.Repeat("0123456789abcdef", 1<<16)
	eachBackend(t, func(t rig) {
		c := t.dial(t.kv()).send(strings.Repeat(command("SET", "k", value)+command("GET", "k"), 20))
		for range 20 {
			c.expect("+OK\r\n$1048576\r\n" + value + "\r\n")
		}
	})
}

func TestKVSaysWhyItDropsAClient(t *testing.T) {
	const count, length, quotes = "invalid multibulk length", "invalid bulk length", "unbalanced quotes in request"
	eachBackend(t, func(t rig) {
		address := t.kv()
		for bad, why := range map[string]string{
			"*x": count, "*\r\n": count, "*1\r\n+": "expected '$', got '+'",
			"*1\r\n$1\r\nabc": length, "*1\r\n$-1\r\n": length, "*1\r\n$999999999\r\n": length, "*1\r\n$4294967297": length,
			"GET \"a\n": quotes, "GET 'a'b\n": quotes, "GET \"\\\n": quotes,
			strings.Repeat("a", 70<<10): "too big inline request",
		} {
			c := t.dial(address).send("PING\n" + bad)
			c.expect("+PONG\r\n-ERR Protocol error: " + why + "\r\n")
			c.expectEOF()
		}
		c := t.dial(address).send("QUIT\nPING\n")
		c.expect("+OK\r\n")
		c.expectEOF()
	})
}

func TestKVTakesACommandOfManyStrings(t *testing.T) {
	eachBackend(t, func(t rig) {
		t.dial(t.kv()).send("SET k v\n*100001\r\n$3\r\nDEL\r\n" + strings.Repeat("$1\r\nk\r\n", 100000)).expect("+OK\r\n:1\r\n")
	})
}

func TestKVKeepsOneCopyOfAValueForClientsThatNeverRead(t *testing.T) {
	value := strings.Repeat("v", 1<<20)
	eachBackend(t, func(t rig) {
		p := t.start("kv", "127.0.0.1:0")
		address := p.address()
		reader := t.dial(address).send(command("SET", "k", value))
		reader.expect("+OK\r\n")
		for range 20 {
			t.dial(address).send(strings.Repeat("GET k\r\n", 60)).expect("$1048576")
		}
		reader.send("GET k\n").expect("$1048576\r\n" + value + "\r\n")
		p.staysUnder(100 << 20)
	})
}

func TestKVWithTheRedisTools(t *testing.T) {
	for _, tool := range []string{"redis-cli", "redis-benchmark"} {
		if _, err := exec.LookPath(tool); err != nil && os.Getenv("EV_INTEROP") == "required" {
			t.Fatal(err)
		} else if err != nil {
			t.Skip(err)
		}
	}
	eachBackend(t, func(t rig) {
		host, port, _ := net.SplitHostPort(t.kv())
		for _, step := range [][2]string{
			{"redis-cli ping", `^PONG\n$`},
			{"redis-cli set greeting hello", `^OK\n$`},
			{"redis-cli expire greeting 1000", `^1\n$`},
			{"redis-cli ttl greeting", `^(1000|9\d\d)\n$`},
			{"redis-cli get greeting", `^hello\n$`},
			{"redis-cli del greeting", `^1\n$`},
			{"redis-cli --pipe", `errors: 0, replies: 2\n$`},
			{"redis-benchmark -t set,get -P 16 -n 4000 -d 7 --csv", `(?s)"SET","\d.*"GET","\d`},
			{"redis-cli get key:__rand_int__", `(?s)^.{7}\n$`},
		} {
			words := strings.Fields(step[0])
			cmd := exec.Command(words[0], append([]string{"-h", host, "-p", port}, words[1:]...)...)
			cmd.Stdin = strings.NewReader("SET a 1\r\n" + command("GET", "a")) // for --pipe
			out, err := cmd.Output()
			if err != nil || !regexp.MustCompile(step[1]).Match(out) {
				t.Fatalf("%s: %q, %v", step[0], out, err)
			}
		}
	})
}
