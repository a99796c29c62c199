package bench

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/wrapperspb"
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

func serveGRPCSink(ln *trialServer, _ spec) {
	srv := grpc.NewServer()
	defer srv.Stop()
	srv.RegisterService(&grpc.ServiceDesc{ServiceName: "bench", Streams: []grpc.StreamDesc{uploadMethod}}, nil)
	_ = srv.Serve(ln)
}

func grpcStream(s *session) (load, error) {
	conn, err := s.dialGRPC()
	if err != nil {
		return nil, err
	}
	message := wrapperspb.Bytes(payload(s.Size))
	return func(d time.Duration) (sample, error) {
		stream, err := conn.NewStream(context.Background(), &uploadMethod, "/bench/"+uploadMethod.StreamName)
		sent, start := 0, time.Now()
		for ; err == nil && (sent == 0 || time.Since(start) < d); sent++ {
			err = stream.SendMsg(message)
		}
		if err != nil {
			return sample{}, err
		}
		var got wrapperspb.Int64Value
		if err := errors.Join(stream.CloseSend(), stream.RecvMsg(&got)); err != nil {
			return sample{}, err
		}
		if want := int64(sent) * int64(s.Size); got.Value != want {
			return sample{}, fmt.Errorf("sent %d bytes, but the server read %d", want, got.Value)
		}
		return sample{ops: sent, elapsed: time.Since(start)}, nil
	}, nil
}
