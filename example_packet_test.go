//nolint:errcheck // the examples leave out the checks that would hide their point
package ev_test

import (
	"bytes"
	"fmt"
	"log"
	"net"
	"net/netip"
	"syscall"

	"github.com/ev/ev"
)

func ExampleLoop_ServePacket() {
	loop := exampleLoop()
	defer loop.Close()
	server, err := loop.ListenPacket("udp", "127.0.0.1:0", func(p *ev.PacketConn, msg []byte, from netip.AddrPort) {
		p.WriteTo(msg, from)
	})
	if err != nil {
		log.Fatal(err)
	}
	udp, err := net.DialUDP("udp", nil, server.Addr().(*net.UDPAddr))
	if err != nil {
		log.Fatal(err)
	}
	udp.SetReadBuffer(1 << 20)
	client, err := loop.ServePacket(udp, func(_ *ev.PacketConn, msg []byte, _ netip.AddrPort) {
		fmt.Printf("%s\n", msg)
		loop.Break(ev.BreakOne)
	})
	if err != nil {
		log.Fatal(err)
	}
	client.WriteTo([]byte("ping"), netip.AddrPort{}) // a connected socket needs no address
	loop.Run(ev.UntilDone)
	// Output: ping
}

func ExamplePacketConn_Send() {
	loop, stop := exampleLoopInBackground()
	defer stop()
	var server *ev.PacketConn
	var err error
	loop.Call(func() {
		server, err = loop.ListenPacket("udp", "127.0.0.1:0", func(p *ev.PacketConn, msg []byte, from netip.AddrPort) {
			request := bytes.Clone(msg)
			go func() { p.Send(bytes.ToUpper(request), from) }()
		})
	})
	if err != nil {
		log.Fatal(err)
	}
	client, err := net.Dial("udp", server.Addr().String())
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()
	client.Write([]byte("ping"))
	reply := make([]byte, 100)
	n, _ := client.Read(reply)
	fmt.Printf("%s\n", reply[:n])
	// Output: PING
}

func ExamplePacketConn_SyscallConn() {
	loop := exampleLoop()
	defer loop.Close()
	p, err := loop.ListenPacket("udp", "127.0.0.1:0", func(*ev.PacketConn, []byte, netip.AddrPort) {})
	if err != nil {
		log.Fatal(err)
	}
	socket, _ := p.SyscallConn()
	socket.Control(func(fd uintptr) {
		syscall.SetsockoptInt(int(fd), syscall.IPPROTO_IP, syscall.IP_TTL, 8)
		fmt.Println(syscall.GetsockoptInt(int(fd), syscall.IPPROTO_IP, syscall.IP_TTL))
	})
	// Output: 8 <nil>
}
