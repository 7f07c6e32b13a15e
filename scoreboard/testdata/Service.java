import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import java.util.zip.Deflater;
import java.util.zip.Inflater;

/** A web service with a path for each leak, and two that have none. Its argument is the port. */
public class Service {
    static final List<Object> KEPT = new ArrayList<>();
    static final Map<UUID, byte[]> SESSIONS = new HashMap<>();
    static final Map<UUID, String> CACHE = new LinkedHashMap<>() {
        private static final long serialVersionUID = 1;

        @Override
        protected boolean removeEldestEntry(Map.Entry<UUID, String> eldest) {
            return size() > 500;
        }
    };

    /** What zlib allocates for a stream that has had no input. */
    static final int INFLATER_BYTES = 7272;
    static volatile long leaked;

    static native void parseHeader();

    static void keepDirectBuffer() {
        KEPT.add(ByteBuffer.allocateDirect(16384));
    }

    static void keepInflater() {
        KEPT.add(new Inflater());
    }

    static void callLibrary() {
        parseHeader();
    }

    static void keepSession() {
        SESSIONS.put(UUID.randomUUID(), new byte[32768]);
    }

    static String render() {
        return IntStream.range(0, 100).mapToObj(i -> "{\"id\": " + i + "}").collect(Collectors.joining(","));
    }

    static void compress(byte[] page) {
        Deflater deflater = new Deflater();
        deflater.setInput(page);
        deflater.finish();
        deflater.deflate(new byte[4096]);
        deflater.end();
    }

    static void serve(HttpExchange exchange) throws IOException {
        byte[] page = render().getBytes(StandardCharsets.UTF_8);
        switch (exchange.getRequestURI().getPath()) {
            case "/direct": keepDirectBuffer(); leaked += 16384; break;
            case "/inflater": keepInflater(); leaked += INFLATER_BYTES; break;
            case "/jni": callLibrary(); leaked += 16384; break;
            case "/map": keepSession(); leaked += 32768; break;
            case "/cache": CACHE.put(UUID.randomUUID(), render().repeat(4)); break;
            default: compress(page);
        }
        exchange.sendResponseHeaders(200, page.length);
        exchange.getResponseBody().write(page);
        exchange.close();
    }

    public static void main(String[] arguments) throws Exception {
        System.loadLibrary("header");
        HttpServer server = HttpServer.create(new InetSocketAddress("127.0.0.1", Integer.parseInt(arguments[0])), 0);
        server.createContext("/", Service::serve);
        server.start();
        while (true) {
            System.out.println("leaked " + leaked);
            Thread.sleep(250);
        }
    }
}
