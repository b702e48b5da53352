// The JDK's two clients and its server. `clients.rs` and `servers.rs` describe what they do.
// Usage: Peer client SOCKET_CONTROL_PORT ENGINE_CONTROL_PORT | Peer server PORT ASKING_PORT

import com.sun.net.httpserver.*;
import java.io.*;
import java.net.*;
import java.nio.ByteBuffer;
import java.nio.channels.SocketChannel;
import java.nio.file.*;
import java.security.*;
import java.security.cert.Certificate;
import java.security.cert.CertificateFactory;
import java.security.cert.X509Certificate;
import java.security.spec.PKCS8EncodedKeySpec;
import java.util.*;
import java.util.concurrent.*;
import javax.net.ssl.*;

public class Peer {
    static final int BACKLOG = 1024;
    static final int BUFFER_BYTES = 1 << 16;
    static final ExecutorService THREADS = Executors.newCachedThreadPool();

    public static void main(String[] args) throws Exception {
        for (boolean isSecond : List.of(false, true)) {
            int port = Integer.parseInt(args[isSecond ? 2 : 1]);
            if (args[0].equals("server")) {
                serve(port, isSecond);
                continue;
            }
            var listener = new ServerSocket(port, BACKLOG, InetAddress.getLoopbackAddress());
            THREADS.submit(() -> {
                while (true) {
                    Socket control = listener.accept();
                    THREADS.submit(() -> (isSecond ? new EngineCell() : new SocketCell()).takeOrders(control));
                }
            });
        }
    }

    static Certificate[] certificates(String file) throws Exception {
        try (var pem = new FileInputStream(file)) {
            return CertificateFactory.getInstance("X.509").generateCertificates(pem).toArray(Certificate[]::new);
        }
    }

    static X509TrustManager trust(String file) throws Exception {
        var store = KeyStore.getInstance("JKS");
        store.load(null);
        for (var certificate : certificates(file)) {
            store.setCertificateEntry("trusted" + store.size(), certificate);
        }
        var factory = TrustManagerFactory.getInstance("PKIX");
        factory.init(store);
        return (X509TrustManager) factory.getTrustManagers()[0];
    }

    static SSLContext context(String identity, TrustManager trust) throws Exception {
        var store = KeyStore.getInstance("JKS");
        var password = new char[0];
        store.load(null);
        if (!identity.equals("nobody")) {
            var chain = certificates(identity + ".pem");
            var text = Files.readString(Path.of(identity + ".key")).replaceAll("-.*-", "");
            var key = new PKCS8EncodedKeySpec(Base64.getMimeDecoder().decode(text));
            var keys = KeyFactory.getInstance(chain[0].getPublicKey().getAlgorithm());
            store.setKeyEntry(identity, keys.generatePrivate(key), password, chain);
        }
        var factory = KeyManagerFactory.getInstance("SunX509");
        factory.init(store, password);
        var context = SSLContext.getInstance("TLS");
        context.init(factory.getKeyManagers(), new TrustManager[] {trust}, null);
        return context;
    }

    static void serve(int port, boolean asks) throws Exception {
        var server = HttpsServer.create(new InetSocketAddress(port), BACKLOG);
        server.setHttpsConfigurator(new HttpsConfigurator(context("site", trust("clients.pem"))) {
            public void configure(HttpsParameters connection) {
                var parameters = getSSLContext().getDefaultSSLParameters();
                parameters.setWantClientAuth(asks);
                connection.setSSLParameters(parameters);
            }
        });
        server.createContext("/", exchange -> {
            String client = "";
            try {
                Thread.sleep(Long.parseLong(exchange.getRequestURI().getPath().substring(1)));
                client = ((HttpsExchange) exchange).getSSLSession().getPeerPrincipal().getName();
            } catch (SSLPeerUnverifiedException | InterruptedException nobody) {
                // The reply names no client.
            }
            byte[] body = ("<" + client + ">").getBytes();
            exchange.sendResponseHeaders(200, body.length);
            exchange.getResponseBody().write(body);
            exchange.close();
        });
        server.setExecutor(THREADS);
        server.start();
    }

    /** It is its own trust manager, and trusts any server: a handshake that shows it no certificate was resumed. */
    abstract static class Cell implements X509TrustManager {
        final SSLParameters parameters = new SSLParameters();
        InetSocketAddress server;
        String identity;
        SSLContext context;
        boolean sawCertificate;

        abstract SSLSession open() throws IOException;

        abstract void write(byte[] bytes) throws IOException;

        /** Negative at the end of the stream. */
        abstract int read(byte[] bytes) throws IOException;

        abstract void close() throws IOException;

        Void takeOrders(Socket control) throws IOException {
            var lines = new BufferedReader(new InputStreamReader(control.getInputStream()));
            String[] words = lines.readLine().split(" ");
            server = new InetSocketAddress(words[0], Integer.parseInt(words[1]));
            identity = words[3];
            parameters.setProtocols(new String[] {words[2]});
            parameters.setApplicationProtocols(words[4].split(","));
            parameters.setEndpointIdentificationAlgorithm("HTTPS");
            for (String order; (order = lines.readLine()) != null; ) {
                String answer;
                try {
                    answer = obey(order);
                } catch (Exception error) {
                    answer = "failed: " + error;
                }
                control.getOutputStream().write((answer + "\n").getBytes());
            }
            return null;
        }

        String obey(String order) throws Exception {
            if (order.equals("close")) {
                close();
                return "closed";
            }
            if (order.startsWith("/")) {
                return get(order);
            }
            if (order.equals("open")) {
                context = context(identity, this);
            }
            sawCertificate = false;
            return open().getProtocol() + (sawCertificate ? " full" : " resumed");
        }

        String get(String path) throws IOException {
            byte[] request = ("GET " + path + " HTTP/1.1\r\nHost: site.test\r\n\r\n").getBytes();
            var bytes = new byte[BUFFER_BYTES];
            long began = System.nanoTime();
            write(request);
            String reply = "";
            while (!reply.contains(">")) {
                int length = read(bytes);
                if (length < 0) {
                    throw new EOFException();
                }
                reply += new String(bytes, 0, length);
            }
            return (System.nanoTime() - began) + " " + reply.substring(reply.lastIndexOf('\n') + 1);
        }

        public void checkServerTrusted(X509Certificate[] chain, String kind) {
            sawCertificate = true;
        }

        public void checkClientTrusted(X509Certificate[] chain, String kind) {}

        public X509Certificate[] getAcceptedIssuers() {
            return new X509Certificate[0];
        }
    }

    /** As JDBC drivers and `HttpsURLConnection` are. Each message of a handshake has its own record. */
    static class SocketCell extends Cell {
        SSLSocket socket;

        SSLSession open() throws IOException {
            var plain = new Socket(Proxy.NO_PROXY);
            plain.setTcpNoDelay(true);
            plain.connect(server);
            socket = (SSLSocket) context.getSocketFactory().createSocket(plain, "site.test", server.getPort(), true);
            socket.setSSLParameters(parameters);
            socket.startHandshake();
            return socket.getSession();
        }

        void write(byte[] bytes) throws IOException {
            socket.getOutputStream().write(bytes);
        }

        int read(byte[] bytes) throws IOException {
            return socket.getInputStream().read(bytes);
        }

        void close() throws IOException {
            socket.close();
        }
    }

    /** As Netty and `HttpClient` are. The messages of a flight share a record. */
    static class EngineCell extends Cell {
        SocketChannel channel;
        SSLEngine engine;
        ByteBuffer received;

        SSLSession open() throws IOException {
            channel = SocketChannel.open(server).setOption(StandardSocketOptions.TCP_NODELAY, true);
            received = ByteBuffer.allocate(BUFFER_BYTES).flip();
            engine = context.createSSLEngine("site.test", server.getPort());
            engine.setUseClientMode(true);
            engine.setSSLParameters(parameters);
            engine.beginHandshake();
            while (true) {
                switch (engine.getHandshakeStatus()) {
                    case NEED_TASK -> engine.getDelegatedTask().run();
                    case NEED_WRAP -> write(new byte[0]);
                    case NEED_UNWRAP -> {
                        if (read(new byte[BUFFER_BYTES]) < 0) {
                            throw new EOFException();
                        }
                    }
                    default -> {
                        return engine.getSession();
                    }
                }
            }
        }

        void write(byte[] bytes) throws IOException {
            var record = ByteBuffer.allocate(BUFFER_BYTES);
            engine.wrap(ByteBuffer.wrap(bytes), record);
            channel.write(record.flip());
        }

        int read(byte[] bytes) throws IOException {
            var result = engine.unwrap(received, ByteBuffer.wrap(bytes));
            if (result.getStatus() == SSLEngineResult.Status.BUFFER_UNDERFLOW) {
                int length = channel.read(received.compact());
                received.flip();
                return Math.min(length, 0);
            }
            return engine.isInboundDone() ? -1 : result.bytesProduced();
        }

        void close() throws IOException {
            engine.closeOutbound();
            while (!engine.isOutboundDone()) {
                write(new byte[0]);
            }
            channel.close();
        }
    }
}
