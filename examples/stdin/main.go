// Stdin waits for input, but no longer than 5.5 seconds.
package main

import (
	"fmt"
	"log"
	"time"

	"github.com/ev/ev"
)

func main() {
	loop := ev.Default()

	loop.NewIO(0, ev.Read, func(*ev.IO, ev.Events) {
		fmt.Println("stdin is readable")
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
