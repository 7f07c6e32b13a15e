import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.List;

/** Keeps a direct buffer of every upload. It runs until it is killed. */
public class Shop {
    private static final List<ByteBuffer> UPLOADS = new ArrayList<>();

    private static void takeUpload() {
        UPLOADS.add(ByteBuffer.allocateDirect(16 * 1024));
    }

    public static void main(String[] arguments) throws InterruptedException {
        while (true) {
            takeUpload();
            Thread.sleep(20);
        }
    }
}
