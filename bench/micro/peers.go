//go:build linux

package main

import (
	"context"
	"net/rpc"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/ev/ev/bench/harness"
)

func goTimers(n int) {
	var fired sync.WaitGroup
	w := make([]*time.Timer, n)
	for i := range w {
		w[i] = time.AfterFunc(time.Hour, fired.Done)
		w[i].Stop()
	}
	measure("timer-start-stop", n, ops, func() {
		for range ops / n {
			for _, t := range w {
				t.Reset(10*time.Second + time.Duration(next()%60000)*time.Millisecond)
			}
			for i := range w {
				w[int64(i)*7919%int64(n)].Stop()
			}
		}
	})
	for _, t := range w {
		t.Reset(10*time.Second + time.Duration(next()%50000)*time.Millisecond)
	}
	measure("timer-reset", n, ops, func() {
		for range ops {
			w[next()%n].Reset(time.Minute)
		}
	})
	measure("timer-start-fire", n, ops, func() {
		for range ops / n {
			fired.Add(n)
			for _, t := range w {
				t.Reset(time.Duration(next() % (n * 100)))
			}
			fired.Wait()
		}
	})
}

func goPost(senders int) {
	tasks, count := make(chan func(), 4096), 0
	task := func() { count++ }
	measure("post", senders, ops, func() {
		for range senders {
			go func() {
				for range ops / senders {
					tasks <- task
				}
			}()
		}
		for count < ops {
			(<-tasks)()
		}
	})
}

// Echo is the net/rpc service.
type Echo struct{}

// Call returns its argument.
func (Echo) Call(in []byte, out *[]byte) error { *out = in; return nil }

func netRPC() func([]byte) []byte {
	l, _ := harness.Listen()
	harness.Check(rpc.Register(Echo{}))
	go rpc.Accept(l)
	client := harness.Must(rpc.Dial("tcp", l.Addr().String()))
	return func(in []byte) (out []byte) { harness.Check(client.Call("Echo.Call", in, &out)); return out }
}

func gRPC() func([]byte) []byte {
	l, _ := harness.Listen()
	server := grpc.NewServer()
	echo := func(_ any, _ context.Context, decode func(any) error, _ grpc.UnaryServerInterceptor) (any, error) {
		in := new(wrapperspb.BytesValue)
		return in, decode(in)
	}
	server.RegisterService(&grpc.ServiceDesc{ServiceName: "Echo", Methods: []grpc.MethodDesc{{MethodName: "Call", Handler: echo}}}, nil)
	go func() { _ = server.Serve(l) }()
	client := harness.Must(grpc.NewClient("passthrough:///"+l.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy()))
	return func(in []byte) []byte {
		out := new(wrapperspb.BytesValue)
		harness.Check(client.Invoke(context.Background(), "/Echo/Call", wrapperspb.Bytes(in), out))
		return out.Value
	}
}
