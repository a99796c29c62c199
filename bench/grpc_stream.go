package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/fabricnet/fabricnet/fabricnet/internal/bench"
	"github.com/fabricnet/fabricnet/fabricnet/internal/workload"
)

// uploadMethod is a method whose client streams bytes, and whose server answers with their number.
var uploadMethod = grpc.StreamDesc{
	StreamName: "Upload", ClientStreams: true,
	Handler: func(_ any, stream grpc.ServerStream) error {
		var total int64
		for {
			var m wrapperspb.BytesValue
			switch err := stream.RecvMsg(&m); {
			case errors.Is(err, io.EOF):
				return stream.SendMsg(wrapperspb.Int64(total))
			case err != nil:
				return err
			}
			total += int64(len(m.Value))
		}
	},
}

func serveGRPCSink(ln *bench.Listener) {
	srv := grpc.NewServer()
	defer srv.Stop()
	srv.RegisterService(&grpc.ServiceDesc{ServiceName: "bench", Streams: []grpc.StreamDesc{uploadMethod}}, nil)
	_ = srv.Serve(ln)
}

func grpcStream(s *bench.Session) (bench.Sample, error) {
	conn, err := dialGRPC(s)
	if err != nil {
		return bench.Sample{}, err
	}
	message := wrapperspb.Bytes(workload.Payload(s.Size))
	return s.Time(func(d time.Duration) (bench.Sample, error) {
		stream, err := conn.NewStream(context.Background(), &uploadMethod, "/bench/"+uploadMethod.StreamName)
		sent, start := 0, time.Now()
		for ; err == nil && (sent == 0 || time.Since(start) < d); sent++ {
			err = stream.SendMsg(message)
		}
		if err != nil {
			return bench.Sample{}, err
		}
		var got wrapperspb.Int64Value
		if err := errors.Join(stream.CloseSend(), stream.RecvMsg(&got)); err != nil {
			return bench.Sample{}, err
		}
		if want := int64(sent) * int64(s.Size); got.Value != want {
			return bench.Sample{}, fmt.Errorf("sent %d bytes, but the server read %d", want, got.Value)
		}
		return bench.Sample{Ops: sent, Elapsed: time.Since(start)}, nil
	})
}
