import java.lang.reflect.Method;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.List;
import java.util.StringJoiner;
import java.util.concurrent.Callable;
import java.util.stream.Stream;

/**
 * Reaches probe() by one chain of calls after another, first interpreted and then compiled. Each
 * checkpoint has the JVM's own view of the chain.
 */
public class Frames {
    static final List<Object> KEPT = new ArrayList<>();
    /** It is 0 while the chains warm up, so that the same code runs then. */
    static volatile int amount;
    static volatile long sink;

    static void checkpoint(String line) throws Exception {
        System.out.println(line);
        if (System.in.read() < 0) {
            Runtime.getRuntime().halt(0);
        }
    }

    static void allocate() {
        sink = ByteBuffer.allocateDirect(1 + 123455 * amount).capacity();
    }

    static void spin() {
        long end = System.nanoTime() + 60_000_000L * amount;
        do {
            for (int i = 0; i < 1 + 10000 * amount; i++) {
                sink += i;
            }
        } while (System.nanoTime() < end);
    }

    static void nap() throws Exception {
        for (int i = 0; i < 4 * amount; i++) {
            Thread.sleep(15);
        }
    }

    static int probe() {
        try {
            allocate();
            spin();
            nap();
            if (amount > 0) {
                StringJoiner chain = new StringJoiner(";");
                Stream.of(new Throwable().getStackTrace()).skip(1).forEach(e -> chain.add(
                    e.getClassName() + "." + e.getMethodName() + " " + e.getFileName() + ":" + Math.max(0, e.getLineNumber())));
                checkpoint(chain.toString());
            }
            return 1;
        } catch (Exception e) {
            throw new IllegalStateException(e);
        }
    }

    interface Step {
        int take(int depth);
    }

    static class Größe implements Step {
        @Override
        public int take(int depth) {
            if (depth == 0) {
                return 1
                    + probe();
            }
            return small(this, depth);
        }
    }

    static int small(Step step, int depth) {
        return step.take(depth - 1) + 1;
    }

    static int methods() {
        return small(new Größe(), 4);
    }

    static int lambdas() {
        return Stream.of(1).map(n -> n + probe()).reduce(0, Integer::sum);
    }

    /** It goes through the JVM's native code, and back into Java. */
    static int throughNative() {
        return StackWalker.getInstance().walk(frames -> methods());
    }

    static class Shape {
        int area() {
            return 1;
        }
    }

    static class Square extends Shape {
        @Override
        int area() {
            return 4;
        }
    }

    static int loadSubclassAndProbe() throws Exception {
        if (amount > 0) {
            Class.forName("Frames$Square");
        }
        return probe();
    }

    /** Its compiled code counts on Shape having no subclass, and is given up while it is on the stack. */
    static int givenUp() throws Exception {
        return ((Shape) KEPT.get(0)).area() + loadSubclassAndProbe();
    }

    static void run(Callable<Integer> chain, int... warmUps) throws Exception {
        for (int rounds : warmUps) {
            for (int left = rounds; left >= 0; left--) {
                amount = left == 0 ? 1 : 0;
                sink = chain.call();
            }
        }
    }

    /** The same bytes under many names, so that each class takes the place of the one before. */
    public static class Brief00000 {
        public static Object allocate(int size) {
            return ByteBuffer.allocateDirect(size);
        }
    }

    static void briefClasses() throws Exception {
        String template = new String(Frames.class.getResourceAsStream("Frames$Brief00000.class").readAllBytes(), StandardCharsets.ISO_8859_1);
        for (int size = 20000; size < 20320; size += 16) {
            byte[] bytes = template.replace("Brief00000", "Brief" + size).getBytes(StandardCharsets.ISO_8859_1);
            Method method = new ClassLoader() {
                Class<?> define() {
                    return defineClass(null, bytes, 0, bytes.length);
                }
            }.define().getMethod("allocate", int.class);
            method.invoke(null, size);
            if (size < 20080 || size == 20304) {
                checkpoint("alive");
            }
            method = null;
            System.gc();
        }
    }

    static void onVirtualThread() throws Exception {
        Runnable task = () -> {
            amount = 1;
            Thread.yield();
            allocate();
        };
        ((Thread) Thread.class.getMethod("startVirtualThread", Runnable.class).invoke(null, task)).join();
    }

    public static void main(String[] chains) throws Exception {
        KEPT.add(new Shape());
        checkpoint("ready");
        for (String chain : chains) {
            switch (chain) {
                case "cold": run(Frames::methods, 0); break;
                case "methods": run(Frames::methods, 0, 300, 16000); break;
                case "lambdas": run(Frames::lambdas, 0, 16000); break;
                case "native": run(Frames::throughNative, 0, 300); break;
                case "given_up": run(Frames::givenUp, 16000); break;
                case "brief": briefClasses(); break;
                case "virtual": onVirtualThread(); break;
                default: throw new IllegalArgumentException(chain);
            }
        }
        checkpoint("done");
    }
}
