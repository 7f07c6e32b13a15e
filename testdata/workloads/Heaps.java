import java.util.ArrayDeque;
import java.util.Queue;

/** Takes the same amount between two checkpoints. It keeps all of it, or only the latest. */
public class Heaps {
    static final Queue<Object> KEPT = new ArrayDeque<>();
    static volatile Object last;

    static void keep() {
        KEPT.add(new long[126]);
    }

    static void discard() {
        last = new Heaps[252];
    }

    /** The arguments are how many MiB are kept at most, and whether to ask for a collection at each step. */
    public static void main(String[] arguments) throws Exception {
        int limit = 1024 * Integer.parseInt(arguments[0]);
        System.out.println("ready");
        while (System.in.read() >= 0) {
            for (int i = 0; i < 8 * 1024; i++) {
                keep();
                discard();
                discard();
                if (KEPT.size() > limit) {
                    KEPT.remove();
                }
            }
            if (arguments.length > 1) {
                System.gc();
            }
            System.out.println(1024L * KEPT.size());
        }
    }
}
