import java.util.Map;
import java.util.UUID;
import java.util.concurrent.CompletableFuture;
import org.apache.bookkeeper.client.api.LedgerEntries;
import org.apache.bookkeeper.client.api.LedgerEntry;
import org.apache.bookkeeper.client.api.ReadHandle;
import org.apache.bookkeeper.common.util.OrderedScheduler;
import org.apache.bookkeeper.mledger.LedgerOffloader;
import org.apache.bookkeeper.mledger.LedgerOffloaderStatsDisable;
import org.apache.bookkeeper.mledger.offload.jcloud.impl.BlobStoreManagedLedgerOffloader;
import org.apache.bookkeeper.mledger.offload.jcloud.impl.OffsetsCache;
import org.apache.bookkeeper.mledger.offload.jcloud.provider.TieredStorageConfiguration;

/**
 * Reads a ledger from the bucket `cold` with Pulsar's offloader, prints its entries in hex, and has
 * that offloader write it again under the same name to the bucket `rewritten`.
 */
public final class Rewrite {
  private static final Map<String, String> TOPIC = Map.of("ManagedLedgerName", "public/default/persistent/t");

  private Rewrite() {}

  private static LedgerOffloader offloader(String endpoint, String bucket) throws Exception {
    var settings = TieredStorageConfiguration.create(Map.of(
        "managedLedgerOffloadDriver", "S3",
        "managedLedgerOffloadBucket", bucket,
        "managedLedgerOffloadServiceEndpoint", endpoint,
        "managedLedgerOffloadMaxBlockSizeInBytes", Integer.toString(5 << 20)));
    // The offloader's own threads would swallow the error of a missing class.
    settings.getBlobStore();
    var threads = OrderedScheduler.newSchedulerBuilder().numThreads(1).name(bucket).build();
    return BlobStoreManagedLedgerOffloader.create(
        settings, Map.of(), threads, threads, LedgerOffloaderStatsDisable.INSTANCE, new OffsetsCache());
  }

  /** The arguments are the endpoint, the ledger's UUID and its id. */
  public static void main(String[] arguments) {
    try {
      UUID uuid = UUID.fromString(arguments[1]);
      LedgerOffloader source = offloader(arguments[0], "cold");
      ReadHandle ledger = source.readOffloaded(Long.parseLong(arguments[2]), uuid, source.getOffloadDriverMetadata()).get();
      try (LedgerEntries entries = ledger.read(0, ledger.getLastAddConfirmed())) {
        for (LedgerEntry entry : entries) {
          System.out.println("entry " + java.util.HexFormat.of().formatHex(entry.getEntryBytes()));
        }
      }
      CompletableFuture<Void> written = offloader(arguments[0], "rewritten").offload(ledger, uuid, TOPIC);
      written.get();
      System.exit(0);
    } catch (Throwable failure) {
      failure.printStackTrace();
      System.exit(1);
    }
  }
}
