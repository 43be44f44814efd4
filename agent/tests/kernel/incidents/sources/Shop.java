import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import java.io.File;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.net.URI;
import java.util.LinkedList;
import java.util.List;
import java.util.concurrent.Executors;

/**
 * An HTTP service with 16 threads, which goes wrong once the file {@code fault} exists. After the
 * port comes how: it {@code sleeps} with a monitor held, or {@code leaks}. With a URL, it always
 * fetches that with the monitor held.
 */
final class Shop {
  private static final List<long[]> CACHE = new LinkedList<>();
  private static volatile Object garbage;

  private static synchronized void reserve(String how, boolean isFaulty)
      throws IOException, InterruptedException {
    if (how.startsWith("http")) {
      try (var body = URI.create(how).toURL().openStream()) {
        body.readAllBytes();
      }
    } else if (isFaulty) {
      Thread.sleep(40);
    }
  }

  private static boolean isFull() {
    var heap = Runtime.getRuntime();
    return heap.totalMemory() - heap.freeMemory() > 0.95 * heap.maxMemory();
  }

  private static void render(boolean isFaulty) {
    synchronized (CACHE) {
      if (isFaulty && CACHE.isEmpty()) {
        do {
          while (!isFull()) {
            CACHE.add(new long[16]);
          }
          System.gc();
        } while (!isFull());
      }
    }
    for (int count = 0; count < 8000; count++) {
      garbage = new byte[256];
    }
  }

  private static void answer(HttpExchange exchange, String how) throws IOException {
    boolean isFaulty = new File("fault").exists();
    try {
      if (how.equals("leaks")) {
        render(isFaulty);
      } else {
        reserve(how, isFaulty);
      }
    } catch (InterruptedException interrupted) {
      Thread.currentThread().interrupt();
    }
    exchange.sendResponseHeaders(204, -1);
    exchange.close();
  }

  public static void main(String[] args) throws IOException {
    var server = HttpServer.create(new InetSocketAddress("127.0.0.1", Integer.parseInt(args[0])), 1000);
    server.createContext("/", exchange -> answer(exchange, args[1]));
    server.setExecutor(Executors.newFixedThreadPool(16));
    server.start();
  }
}
