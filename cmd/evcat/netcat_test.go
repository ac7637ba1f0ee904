package main

import (
	"bytes"
	"os"
	"os/exec"
	"strings"
	"testing"
)

func TestAgainstOpenBSDNetcat(t *testing.T) {
	if usage, _ := exec.Command("nc", "-h").CombinedOutput(); !bytes.Contains(usage, []byte("OpenBSD netcat")) {
		if os.Getenv("EV_INTEROP") == "required" {
			t.Fatal("nc is not OpenBSD's netcat")
		}
		t.Skip("nc is not OpenBSD's netcat")
	}
	operands := strings.NewReplacer(":", " ").Replace
	eachBackend(t, func(t rig) {
		t.run("to nc -l", func(t rig) {
			nc := t.start("nc", "-lvn 127.0.0.1 0", nil, nil)
			t.evcat(nc.listening(), t.file(bulk()), nil).exits(0)
			nc.exits(0).prints(bulk())
		})
		t.run("from nc -l", func(t rig) {
			nc := t.start("nc", "-lvnN 127.0.0.1 0", t.file(bulk()), nil)
			t.evcat("-d "+nc.listening(), nil, nil).exits(0).prints(bulk())
			nc.exits(0)
		})
		t.run("both ways with nc", func(t rig) {
			server := t.evcat("-lv 127.0.0.1 0", t.file(bulk()[1:]), nil)
			t.start("nc", "-N "+operands(server.listening()), t.file(bulk()), nil).exits(0).prints(bulk()[1:])
			server.exits(0).prints(bulk())
		})
		t.run("UDP", func(t rig) {
			nc := t.start("nc", "-luvn 127.0.0.1 0", text("down"), nil)
			t.evcat("-u "+nc.listening(), text("up"), nil).prints("down")
			nc.prints("up")
		})
	})
}
