import org.apache.flink.table.api.EnvironmentSettings;
import org.apache.flink.table.api.TableEnvironment;

/** Runs a file of Flink SQL, one statement a line, in a local cluster. */
void main(String[] arguments) throws Exception {
  var tables = TableEnvironment.create(EnvironmentSettings.inBatchMode());
  tables.getConfig().set("parallelism.default", "2").set("pipeline.object-reuse", "true");
  for (var statement : Files.readAllLines(Path.of(arguments[0]))) {
    tables.executeSql(statement).await();
  }
  System.exit(0);
}
