# Services in Java and Node, with no flags. Their native leaks must have the line of their own code.

- name: java-direct-buffers
  needs: [conda/openjdk-21.0.10, bin/Service.class, bin/client]
  command: [$CACHE/conda/openjdk-21.0.10/bin/java, -XX:+PerfDisableSharedMem, -Djava.library.path=$BIN, -cp, $BIN, Service, $PORT]
  client: URL_PATH=/direct $BIN/client http-once 50 150
  attach_after: 4s
  causes: [keepDirectBuffer]
  cores: 0.15

- name: java-inflaters
  needs: [conda/openjdk-17.0.18, bin/Service.class, bin/client]
  command: [$CACHE/conda/openjdk-17.0.18/bin/java, -XX:+PerfDisableSharedMem, -Djava.library.path=$BIN, -cp, $BIN, Service, $PORT]
  client: URL_PATH=/inflater $BIN/client http-once 50 150
  attach_after: 4s
  causes: [keepInflater]
  cores: 0.15

- name: java-jni
  needs: [conda/openjdk-11.0.30, bin/Service.class, bin/client]
  command: [$CACHE/conda/openjdk-11.0.30/bin/java, -XX:+PerfDisableSharedMem, -Djava.library.path=$BIN, -cp, $BIN, Service, $PORT]
  client: URL_PATH=/jni $BIN/client http-once 50 150
  attach_after: 4s
  causes: [callLibrary]
  cores: 0.15

- name: java-map
  needs: [conda/openjdk-25.0.2, bin/Service.class, bin/client]
  command: [$CACHE/conda/openjdk-25.0.2/bin/java, -XX:+PerfDisableSharedMem, -Djava.library.path=$BIN, -cp, $BIN, Service, $PORT]
  # A verdict takes five collections, and the default heap of a large host has too few in a run.
  env: {JAVA_TOOL_OPTIONS: -Xmn16m}
  client: URL_PATH=/map $BIN/client http-once 50 150
  attach_after: 4s
  causes: [Java heap]
  whole: true
  cores: 0.15

- name: java-healthy
  needs: [conda/openjdk-21.0.10, bin/Service.class, bin/client]
  command: [$CACHE/conda/openjdk-21.0.10/bin/java, -XX:+PerfDisableSharedMem, -Djava.library.path=$BIN, -cp, $BIN, Service, $PORT]
  client: URL_PATH=/ok $BIN/client http-once 50 150
  attach_after: 4s
  cores: 0.15

- name: java-cache
  needs: [conda/openjdk-17.0.18, bin/Service.class, bin/client]
  command: [$CACHE/conda/openjdk-17.0.18/bin/java, -XX:+PerfDisableSharedMem, -Djava.library.path=$BIN, -cp, $BIN, Service, $PORT]
  client: URL_PATH=/cache $BIN/client http-once 50 150
  attach_after: 4s
  cores: 0.15

- name: node-buffers
  needs: [conda/nodejs-24.16.0, bin/libheader.so, bin/client]
  command: [$CACHE/conda/nodejs-24.16.0/bin/node, $PROGRAMS/service.js, $PORT, $BIN/libheader.so]
  client: URL_PATH=/buffer $BIN/client http-once 50 150
  attach_after: 4s
  causes: [keepBuffer]
  cores: 0.15

- name: node-addon
  needs: [conda/nodejs-22.22.3, bin/libheader.so, bin/client]
  command: [$CACHE/conda/nodejs-22.22.3/bin/node, $PROGRAMS/service.js, $PORT, $BIN/libheader.so]
  client: URL_PATH=/addon $BIN/client http-once 50 150
  attach_after: 4s
  causes: [callAddon]
  cores: 0.15

- name: node-closures
  needs: [conda/nodejs-20.20.2, bin/libheader.so, bin/client]
  command: [$CACHE/conda/nodejs-20.20.2/bin/node, $PROGRAMS/service.js, $PORT, $BIN/libheader.so]
  client: URL_PATH=/closure $BIN/client http-once 50 150
  attach_after: 4s
  causes: [V8 heap]
  whole: true
  cores: 0.15

- name: node-healthy
  needs: [conda/nodejs-24.16.0, bin/libheader.so, bin/client]
  command: [$CACHE/conda/nodejs-24.16.0/bin/node, $PROGRAMS/service.js, $PORT, $BIN/libheader.so]
  client: URL_PATH=/ok $BIN/client http-once 50 150
  attach_after: 4s
  cores: 0.15

- name: node-cache
  needs: [conda/nodejs-18.20.5, bin/libheader.so, bin/client]
  command: [$CACHE/conda/nodejs-18.20.5/bin/node, $PROGRAMS/service.js, $PORT, $BIN/libheader.so]
  client: URL_PATH=/cache $BIN/client http-once 50 150
  attach_after: 4s
  cores: 0.15
