import io.grpc.CallOptions;
import io.grpc.MethodDescriptor;
import io.grpc.ServerServiceDefinition;
import io.grpc.Status;
import io.grpc.StatusRuntimeException;
import io.grpc.netty.NettyChannelBuilder;
import io.grpc.netty.NettyServerBuilder;
import io.grpc.stub.ClientCalls;
import io.grpc.stub.ServerCalls;
import java.io.ByteArrayInputStream;
import java.io.InputStream;
import java.net.InetSocketAddress;
import java.util.concurrent.Executors;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;

/** A gRPC server and client in grpc-java. tests/src/grpc/peer.py describes the arguments. */
public final class Peer {
  private static final class Empty implements MethodDescriptor.Marshaller<String> {
    @Override
    public InputStream stream(String value) {
      return new ByteArrayInputStream(new byte[0]);
    }

    @Override
    public String parse(InputStream stream) {
      return "";
    }
  }

  private static final MethodDescriptor<String, String> GET =
      MethodDescriptor.newBuilder(new Empty(), new Empty())
          .setType(MethodDescriptor.MethodType.UNARY)
          .setFullMethodName("shop.Orders/Get")
          .build();

  private static void serve(int port, int millis) throws Exception {
    ServerCalls.UnaryMethod<String, String> get =
        (request, reply) -> {
          System.out.println("handled");
          LockSupport.parkNanos(millis * 1_000_000L);
          reply.onNext(request);
          reply.onCompleted();
        };
    var orders =
        ServerServiceDefinition.builder("shop.Orders").addMethod(GET, ServerCalls.asyncUnaryCall(get));
    NettyServerBuilder.forPort(port).addService(orders.build()).build().start().awaitTermination();
  }

  private static void load(String[] target, int calls, int threads) throws Exception {
    var address = new InetSocketAddress(target[0], Integer.parseInt(target[1]));
    var channel = NettyChannelBuilder.forAddress(address).usePlaintext().build();
    var pool = Executors.newFixedThreadPool(threads);
    for (int call = 0; call < calls; call++) {
      pool.execute(
          () -> {
            long began = System.nanoTime();
            Status status = Status.OK;
            try {
              ClientCalls.blockingUnaryCall(channel, GET, CallOptions.DEFAULT, "");
            } catch (StatusRuntimeException error) {
              status = error.getStatus();
            }
            double seconds = (System.nanoTime() - began) / 1e9;
            System.out.println(status.getCode().value() + " " + seconds + " " + status.getDescription());
            LockSupport.parkNanos(2_000_000);
          });
    }
    pool.shutdown();
    pool.awaitTermination(1, TimeUnit.MINUTES);
    System.exit(0);
  }

  public static void main(String[] args) throws Exception {
    if (args[0].equals("server")) {
      serve(Integer.parseInt(args[1]), Integer.parseInt(args[2]));
    } else {
      load(args[1].split(":"), Integer.parseInt(args[2]), Integer.parseInt(args[3]));
    }
  }
}
