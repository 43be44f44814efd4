import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import java.io.IOException;
import java.lang.management.ManagementFactory;
import java.lang.management.ThreadMXBean;
import java.net.InetSocketAddress;
import java.net.URI;
import java.util.Arrays;
import java.util.Random;
import java.util.concurrent.Executors;

/**
 * An HTTP service on the port that it is given, whose 16 threads compute for 5 ms a request, and
 * then fetch any further arguments.
 */
final class Service {
  private static final ThreadMXBean THREADS = ManagementFactory.getThreadMXBean();

  private static void answer(HttpExchange exchange, String[] args) throws IOException {
    long end = THREADS.getCurrentThreadCpuTime() + 5_000_000;
    while (THREADS.getCurrentThreadCpuTime() < end) {
      Arrays.sort(new Random().ints(2000).toArray());
    }
    for (String url : Arrays.copyOfRange(args, 1, args.length)) {
      try (var body = URI.create(url).toURL().openStream()) {
        body.readAllBytes();
      }
    }
    exchange.sendResponseHeaders(204, -1);
    exchange.close();
  }

  public static void main(String[] args) throws IOException {
    var server = HttpServer.create(new InetSocketAddress("127.0.0.1", Integer.parseInt(args[0])), 1000);
    server.createContext("/", exchange -> answer(exchange, args));
    server.setExecutor(Executors.newFixedThreadPool(16));
    server.start();
  }
}
