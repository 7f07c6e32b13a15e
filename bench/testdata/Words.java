import java.util.HashMap;
import java.util.Map;
import java.util.stream.Collectors;

/** Counts words, for as many rounds as its argument says. */
public class Words {
    public static void main(String[] arguments) {
        for (long round = Long.parseLong(arguments[0]); round > 0; round--) {
            Map<String, Integer> counts = new HashMap<>();
            for (int i = 0; i < 20000; i++) {
                counts.merge("word" + i % 5000, 1, Integer::sum);
            }
            if (counts.keySet().stream().sorted().collect(Collectors.joining(",")).isEmpty()) {
                return;
            }
        }
    }
}
