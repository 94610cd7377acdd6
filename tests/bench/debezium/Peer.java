import io.debezium.embedded.Connect;
import io.debezium.engine.DebeziumEngine;
import java.io.FileReader;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Properties;

/**
 * Peer PROPERTIES CHANGES SECONDS: reads so many changes and drops them, without turning them into text. Into the file
 * SECONDS goes the time from the first to the last, which leaves out the start of Java and of the engine.
 */
public class Peer {
  private static long read;
  private static long first;

  static void main(String[] arguments) throws Exception {
    Properties properties = new Properties();
    properties.load(new FileReader(arguments[0]));
    long wanted = Long.parseLong(arguments[1]);
    DebeziumEngine.create(Connect.class)
        .using(properties)
        .using((_, message, _) -> {
          System.err.println(message);
          Runtime.getRuntime().halt(1);
        })
        .notifying((records, committer) -> {
          for (var record : records) {
            if (record.destination().endsWith(".account") && read++ == 0) {
              first = System.nanoTime();
            }
            committer.markProcessed(record);
          }
          committer.markBatchFinished();
          if (read >= wanted) {
            finish(Path.of(arguments[2]), read == wanted);
          }
        })
        .build()
        .run();
  }

  private static void finish(Path seconds, boolean isExact) {
    try {
      Files.writeString(seconds, Double.toString((System.nanoTime() - first) / 1e9));
    } catch (java.io.IOException error) {
      throw new java.io.UncheckedIOException(error);
    }
    Runtime.getRuntime().halt(isExact ? 0 : 1);
  }
}
