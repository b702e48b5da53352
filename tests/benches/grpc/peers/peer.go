// A gRPC server and client in grpc-go. tests/src/grpc/peer.py describes the arguments.
package main

import (
	"context"
	"fmt"
	"net"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	emptypb "github.com/golang/protobuf/ptypes/empty"
	"google.golang.org/grpc"
	"google.golang.org/grpc/status"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func serve(port string, millis int) {
	get := func(_ any, _ context.Context, read func(any) error, _ grpc.UnaryServerInterceptor) (any, error) {
		request := &emptypb.Empty{}
		if err := read(request); err != nil {
			return nil, err
		}
		fmt.Println("handled")
		time.Sleep(time.Duration(millis) * time.Millisecond)
		return request, nil
	}
	server := grpc.NewServer()
	methods := []grpc.MethodDesc{{MethodName: "Get", Handler: get}}
	server.RegisterService(&grpc.ServiceDesc{ServiceName: "shop.Orders", Methods: methods}, nil)
	panic(server.Serve(must(net.Listen("tcp4", ":"+port))))
}

func load(target string, calls int, threads int) {
	channel := must(grpc.Dial(target, grpc.WithInsecure()))
	var begun atomic.Int64
	var group sync.WaitGroup
	group.Add(threads)
	for thread := 0; thread < threads; thread++ {
		go func() {
			defer group.Done()
			for begun.Add(1) <= int64(calls) {
				began := time.Now()
				err := channel.Invoke(context.Background(), "/shop.Orders/Get", &emptypb.Empty{}, &emptypb.Empty{})
				result := status.Convert(err)
				fmt.Println(int(result.Code()), time.Since(began).Seconds(), result.Message())
				time.Sleep(2 * time.Millisecond)
			}
		}()
	}
	group.Wait()
}

func main() {
	if os.Args[1] == "server" {
		serve(os.Args[2], must(strconv.Atoi(os.Args[3])))
	} else {
		load(os.Args[2], must(strconv.Atoi(os.Args[3])), must(strconv.Atoi(os.Args[4])))
	}
}
