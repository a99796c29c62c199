package main

import (
	"bufio"
	"bytes"
	"flag"
	"fmt"
	"net"
	"os"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/fabricnet/fabricnet"
)

var dialHost = flag.String("dial", "", "the address at which TestStreamGoesOn dials its own server")

func echoStream(_ any, stream grpc.ServerStream) (err error) {
	for m := new(wrapperspb.BytesValue); err == nil; {
		if err = stream.RecvMsg(m); err == nil {
			err = stream.SendMsg(m)
		}
	}
	return err
}

// roundTrips sends numbered messages on a stream, and counts those that come back unchanged.
func roundTrips(stream grpc.ClientStream, count *atomic.Int64) error {
	for {
		sent, got := wrapperspb.Bytes(bytes.Repeat(strconv.AppendInt(nil, count.Load(), 10), 2000)), new(wrapperspb.BytesValue)
		if err := stream.SendMsg(sent); err != nil {
			return err
		}
		if err := stream.RecvMsg(got); err != nil {
			return err
		}
		if !bytes.Equal(sent.GetValue(), got.GetValue()) {
			return fmt.Errorf("message %d has come back changed", count.Load())
		}
		count.Add(1)
		time.Sleep(20 * time.Millisecond)
	}
}

// The fault tests run this while they cut links. For each line of its input, it says that one and the same stream still moves.
func TestStreamGoesOn(t *testing.T) {
	if *dialHost == "" {
		t.Skip("the fault tests run it, with -dial")
	}
	must := func(err error) {
		if t.Helper(); err != nil {
			t.Fatal(err)
		}
	}
	ln, err := fabricnet.Listen("tcp", ":0")
	must(err)
	server := grpc.NewServer(grpc.UnknownServiceHandler(echoStream))
	go server.Serve(ln) //nolint:errcheck // The stream fails too.
	defer server.Stop()
	conn, err := grpc.NewClient(net.JoinHostPort(*dialHost, strconv.Itoa(ln.Addr().(*net.TCPAddr).Port)),
		grpc.WithContextDialer(fabricnet.DialAddr), grpc.WithTransportCredentials(insecure.NewCredentials()))
	must(err)
	defer conn.Close()
	stream, err := conn.NewStream(t.Context(), &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, "/test/Echo")
	must(err)

	var count atomic.Int64
	failed := make(chan error, 1)
	go func() { failed <- roundTrips(stream, &count) }()
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		for target := count.Load() + 2; count.Load() < target; {
			select {
			case err := <-failed:
				t.Fatal(err)
			case <-time.After(10 * time.Millisecond):
			}
		}
		fmt.Println("moving on", fabricnet.Connections()[0].Info.Provider)
	}
}
