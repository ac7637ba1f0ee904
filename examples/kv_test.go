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
		{"ping\r\n\r\n*0\r\n", "+PONG"},
		{command("PING", ""), "$0\r\n"},
		{command("GET", "k"), "$-1"},
		{command("SET", "k", "a\r\n*b"), "+OK"},
		{"GET k\n", "$5\r\na\r\n*b"},
		{"TTL k\n", ":-1"},
		{"EXPIRE k 1000\n", ":1"},
		{"SET k again\n", "+OK"},
		{"TTL k\n", ":-1"},
		{"SET k v EX 0\n", "-ERR invalid expire time"},
		{"EXPIRE k 9999999999999\n", "-ERR invalid expire time"},
		{"EXPIRE k -1\n", ":1"},
		{"EXPIRE k 1\n", ":0"},
		{"TTL k\n", ":-2"},
		{"SET a 1\nSET b 2 ex 1000\n", "+OK\r\n+OK"},
		{command("DEL", "a", "b", "c"), ":2"},
		{"GET\n", "-ERR unknown command, or wrong arguments"},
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

func TestKVDropsAClientThatSpeaksNonsense(t *testing.T) {
	eachBackend(t, func(t rig) {
		address := t.kv()
		for _, bad := range []string{"*x", "*\r\n", "*-1\r\n", "*9999\r\n", "*1\r\n+", "*1\r\n$1\r\nabc", "*1\r\n$999999999\r\n", "*1\r\n$4294967297"} {
			c := t.dial(address).send("PING\n" + bad)
			c.expect("+PONG\r\n")
			c.expectEOF()
		}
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
			{"redis-benchmark -t set,get -P 16 -n 4000 -d 7 --csv", `(?s)"SET","\d.*"GET","\d`},
			{"redis-cli get key:__rand_int__", `(?s)^.{7}\n$`},
		} {
			words := strings.Fields(step[0])
			out, err := exec.Command(words[0], append([]string{"-h", host, "-p", port}, words[1:]...)...).Output()
			if err != nil || !regexp.MustCompile(step[1]).Match(out) {
				t.Fatalf("%s: %q, %v", step[0], out, err)
			}
		}
	})
}
