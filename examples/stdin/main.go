// Stdin waits for input, but no longer than 5.5 seconds.
package main

import (
	"fmt"
	"log"
	"os"
	"time"

	"github.com/ev/ev"
)

func main() {
	loop := ev.Default()

	loop.NewIO(0, ev.Read, func(*ev.IO, ev.Events) {
		buf := make([]byte, 4096)
		n, _ := os.Stdin.Read(buf)
		fmt.Printf("stdin is readable: %q\n", buf[:n])
		loop.Break(ev.BreakAll)
	}).Start()

	loop.NewTimer(5500*time.Millisecond, 0, func(*ev.Timer) {
		fmt.Println("no input for 5.5 s")
		loop.Break(ev.BreakAll)
	}).Start()

	if err := loop.Run(ev.UntilDone); err != nil {
		log.Fatal(err)
	}
}
