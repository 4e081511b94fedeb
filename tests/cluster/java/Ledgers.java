import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.EnumSet;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.TimeUnit;
import org.apache.bookkeeper.client.BKException;
import org.apache.bookkeeper.client.BookKeeper;
import org.apache.bookkeeper.client.BookKeeper.DigestType;
import org.apache.bookkeeper.client.BookKeeperAdmin;
import org.apache.bookkeeper.client.LedgerEntry;
import org.apache.bookkeeper.client.LedgerHandle;
import org.apache.bookkeeper.client.api.LastConfirmedAndEntry;
import org.apache.bookkeeper.client.api.WriteFlag;
import org.apache.bookkeeper.client.api.WriteHandle;
import org.apache.bookkeeper.conf.ClientConfiguration;
import org.apache.bookkeeper.net.BookieId;

/** BookKeeper's own client. Arguments: the metadata URI, v2 or v3, and any further settings as key=value. */
public final class Ledgers {
    private static final byte[] PASSWORD = "secret".getBytes(StandardCharsets.UTF_8);
    private static final int COUNT = 200;

    private Ledgers() {}

    public static void main(String[] arguments) {
        try {
            run(arguments);
            System.exit(0);
        } catch (Exception | AssertionError failure) {
            failure.printStackTrace();
            System.exit(1);
        }
    }

    private static void run(String[] arguments) throws Exception {
        boolean isV2 = arguments[1].equals("v2");
        ClientConfiguration settings = new ClientConfiguration();
        settings.setMetadataServiceUri(arguments[0]);
        settings.setUseV2WireProtocol(isV2).setAddEntryTimeout(60).setReadEntryTimeout(60).setZkTimeout(60_000);
        for (String setting : Arrays.copyOfRange(arguments, 2, arguments.length)) {
            settings.setProperty(setting.split("=", 2)[0], setting.split("=", 2)[1]);
        }
        BookKeeper client = new BookKeeper(settings);
        for (DigestType digest : DigestType.values()) {
            liveAndDie(client, digest);
        }
        check(client.getBookieInfo().values().stream().filter(it -> it.getFreeDiskSpace() > 0).count() == 3, "disk");
        if (isV2) {
            readInBatches(client);
        } else {
            waitForEntries(client);
            force(client);
            listEntries(client);
            confirmExplicitly(new BookKeeper(new ClientConfiguration(settings).setExplictLacInterval(20)));
        }
    }

    private static void check(boolean holds, String what) {
        if (!holds) {
            throw new AssertionError(what);
        }
    }

    private static void refused(Class<?> expected, Callable<?> action) {
        try {
            action.call();
        } catch (Exception failure) {
            check(expected.isInstance(failure instanceof ExecutionException ? failure.getCause() : failure), "" + failure);
            return;
        }
        throw new AssertionError("no " + expected.getSimpleName());
    }

    private static byte[] payload(long entry) {
        return (entry + ",").repeat(entry == 7 ? 500_000 : (int) entry).getBytes(StandardCharsets.UTF_8);
    }

    private static void append(WriteHandle writer, int count) throws Exception {
        List<CompletableFuture<Long>> adds = new ArrayList<>();
        for (int entry = 0; entry < count; entry++) {
            adds.add(writer.appendAsync(payload(entry)));
        }
        CompletableFuture.allOf(adds.toArray(CompletableFuture<?>[]::new)).get();
    }

    private static void checkEntries(List<LedgerEntry> entries, long first, long count) {
        check(entries.size() == count, entries.size() + " entries, not " + count);
        for (int index = 0; index < count; index++) {
            check(Arrays.equals(entries.get(index).getEntry(), payload(first + index)), "entry " + (first + index));
        }
    }

    private static void liveAndDie(BookKeeper client, DigestType digest) throws Exception {
        LedgerHandle writer = client.createLedger(3, 2, 2, digest, PASSWORD);
        append(writer, COUNT);
        writer.addEntry(payload(COUNT));
        LedgerHandle tail = client.openLedgerNoRecovery(writer.getId(), digest, PASSWORD);
        long confirmed = tail.readLastConfirmed();
        check(confirmed == COUNT - 1, "confirmed " + confirmed);
        checkEntries(Collections.list(tail.readEntries(0, confirmed)), 0, COUNT);
        refused(BKException.BKNoSuchEntryException.class, () -> tail.readUnconfirmedEntries(COUNT + 1, COUNT + 1));

        LedgerHandle recovered = client.openLedger(writer.getId(), digest, PASSWORD);
        check(recovered.isClosed() && recovered.getLastAddConfirmed() == COUNT, "recovery");
        refused(BKException.BKLedgerFencedException.class, () -> writer.addEntry(payload(1)));
        checkEntries(Collections.list(recovered.readEntries(0, COUNT)), 0, COUNT + 1);

        LedgerHandle empty = client.createLedger(3, 2, 2, digest, PASSWORD);
        check(client.openLedger(empty.getId(), digest, PASSWORD).getLastAddConfirmed() == -1, "empty");
        refused(BKException.BKLedgerFencedException.class, () -> empty.addEntry(payload(1)));

        client.deleteLedger(writer.getId());
        refused(
                BKException.BKNoSuchLedgerExistsOnMetadataServerException.class,
                () -> client.openLedger(writer.getId(), digest, PASSWORD));
    }

    private static void readInBatches(BookKeeper client) throws Exception {
        LedgerHandle writer = client.createLedger(2, 2, 2, DigestType.CRC32C, PASSWORD);
        append(writer, COUNT);
        checkEntries(Collections.list(writer.batchReadEntries(10, 50, 1 << 20)), 10, 50);
        checkEntries(Collections.list(writer.batchReadEntries(0, 50, 10_000)), 0, 7);
        checkEntries(Collections.list(writer.batchReadEntries(7, 50, 10_000)), 7, 1);
    }

    private static void waitForEntries(BookKeeper client) throws Exception {
        LedgerHandle writer = client.createLedger(2, 2, 2, DigestType.CRC32C, PASSWORD);
        writer.addEntry(payload(0));
        LedgerHandle tail = client.openLedgerNoRecovery(writer.getId(), DigestType.CRC32C, PASSWORD);
        check(!tail.readLastAddConfirmedAndEntry(0, 50, false).hasEntry(), "an unconfirmed entry");
        for (int entry = 0; entry < 5; entry++) {
            CompletableFuture<LastConfirmedAndEntry> next = tail.readLastAddConfirmedAndEntryAsync(entry, 50_000, false);
            writer.addEntry(payload(entry + 1));
            check(Arrays.equals(next.get(40, TimeUnit.SECONDS).getEntry().getEntryBytes(), payload(entry)), "long poll");
        }
    }

    private static void force(BookKeeper client) throws Exception {
        WriteHandle writer = client.newCreateLedgerOp().withEnsembleSize(3).withPassword(PASSWORD)
                .withWriteFlags(EnumSet.of(WriteFlag.DEFERRED_SYNC)).execute().get();
        append(writer, 5);
        writer.force().get();
        check(writer.getLastAddConfirmed() == 4, "force");
    }

    private static void listEntries(BookKeeper client) throws Exception {
        LedgerHandle writer = client.createLedger(3, 2, 2, DigestType.CRC32C, PASSWORD);
        append(writer, COUNT);
        BookieId first = writer.getLedgerMetadata().getEnsembleAt(0).get(0);
        var held = new BookKeeperAdmin(client).asyncGetListOfEntriesOfLedger(first, writer.getId()).get();
        for (int entry = 0; entry < COUNT + 5; entry++) {
            check(held.isEntryAvailable(entry) == (entry < COUNT && entry % 3 != 1), "listed " + entry);
        }
    }

    private static void confirmExplicitly(BookKeeper client) throws Exception {
        LedgerHandle writer = client.createLedger(3, 2, 2, DigestType.MAC, PASSWORD);
        append(writer, 5);
        LedgerHandle tail = client.openLedgerNoRecovery(writer.getId(), DigestType.MAC, PASSWORD);
        long deadline = System.nanoTime() + TimeUnit.SECONDS.toNanos(60);
        while (tail.readExplicitLastConfirmed() != 4) {
            check(System.nanoTime() < deadline, "the explicit confirmation");
        }
    }
}
