# Leaks of Python's own objects, and Python services that do not leak. They run on several versions.

- name: python-flask-list
  needs: [conda/python-3.13.1, bin/client]
  command: [$CACHE/conda/python-3.13.1/bin/gunicorn, --bind, "127.0.0.1:$PORT", --pythonpath, $PROGRAMS, "webapp:app"]
  env: {PYTHONDONTWRITEBYTECODE: "1"}
  client: URL_PATH=/list $BIN/client http-once 20 100
  attach_after: 4s
  causes: [keep_visits]
  holder: '^held .* webapp\.VISITS$'
  measured: true
  whole: true
  cores: 0.1

- name: python-flask-ctypes
  needs: [conda/python-3.13.1, bin/client]
  command: [$CACHE/conda/python-3.13.1/bin/gunicorn, --bind, "127.0.0.1:$PORT", --pythonpath, $PROGRAMS, "webapp:app"]
  env: {PYTHONDONTWRITEBYTECODE: "1"}
  client: URL_PATH=/ctypes $BIN/client http-once 20 100
  attach_after: 4s
  causes: [keep_buffer]
  measured: true
  cores: 0.1

- name: python-lru-cache
  command: [/usr/bin/python3, $PROGRAMS/objects.py, keep_in_lru_cache]
  attach_after: 3s
  causes: [keep_in_lru_cache]
  holder: '^held .* __main__\.describe$'
  measured: true
  whole: true
  cores: 0.06

- name: python-instance-dict
  needs: [conda/python-3.14.0]
  command: [$CACHE/conda/python-3.14.0/bin/python, $PROGRAMS/objects.py, keep_session]
  attach_after: 3s
  causes: [keep_session]
  holder: '^held .* __main__\.STORE\.sessions$'
  measured: true
  whole: true
  cores: 0.06

- name: python-logging-handlers
  command: [/usr/bin/python3, $PROGRAMS/objects.py, keep_handler]
  attach_after: 3s
  causes: [keep_handler]
  holder: '^held .* logging\.(.*\.handlers|_handlerList|_at_fork_reinit_lock_weakset\.data)$'
  measured: true
  whole: true
  cores: 0.06

- name: python-numpy
  needs: [conda/python-3.13.1]
  command: [$CACHE/conda/python-3.13.1/bin/python, $PROGRAMS/objects.py, keep_array]
  attach_after: 3s
  causes: [keep_array]
  holder: '^held .* __main__\.ARRAYS$'
  measured: true
  whole: true
  cores: 0.06

- name: python-default-argument
  needs: [conda/python-3.9.18]
  command: [$CACHE/conda/python-3.9.18/bin/python, $PROGRAMS/objects.py, keep_in_default]
  attach_after: 3s
  causes: [keep_in_default]
  holder: '^held .* __main__\.keep_in_default\.__defaults__$'
  measured: true
  whole: true
  cores: 0.06

- name: python-deque
  command: [/usr/bin/python3, $PROGRAMS/objects.py, keep_event]
  attach_after: 3s
  causes: [keep_event]
  holder: '^held .* __main__\.EVENTS$'
  measured: true
  whole: true
  cores: 0.06

- name: python-exceptions
  needs: [conda/python-3.14.0]
  command: [$CACHE/conda/python-3.14.0/bin/python, $PROGRAMS/objects.py, keep_error]
  attach_after: 3s
  causes: [keep_error]
  holder: '^held .* __main__\.ERRORS$'
  measured: true
  whole: true
  cores: 0.06

- name: python-asyncio-tasks
  command: [/usr/bin/python3, $PROGRAMS/objects.py, tasks_that_wait]
  attach_after: 3s
  causes: [keep_task|wait_for_answer]
  holder: '^held .* (__main__\.TASKS|asyncio\..*_tasks\.data)$'
  measured: true
  whole: true
  cores: 0.06

- name: python-local-set
  command: [/usr/bin/python3, $PROGRAMS/objects.py, keep_in_local_set]
  attach_after: 3s
  causes: [keep_in_local_set]
  holder: '^held .* keep_in_local_set\.<locals>\.seen$'
  measured: true
  whole: true
  cores: 0.06

- name: python-no-collector
  command: [/usr/bin/python3, $PROGRAMS/objects.py, keep_cycle]
  attach_after: 3s
  causes: [keep_cycle]
  holder: '^held .* \[cycles'
  measured: true
  whole: true
  cores: 0.06

- name: python-ujson-5.10-small
  needs: [conda/python-3.11.8]
  command: [$CACHE/conda/python-3.11.8/bin/python, $PROGRAMS/objects.py, keep_lost_text]
  attach_after: 3s
  real: true
  source: https://github.com/ultrajson/ultrajson/issues/631
  causes: [keep_lost_text]
  holder: '^lost (str|bytes)'
  whole: true
  cores: 0.06

- name: python-flask-healthy
  needs: [conda/python-3.13.1, bin/client]
  command: [$CACHE/conda/python-3.13.1/bin/gunicorn, --bind, "127.0.0.1:$PORT", --pythonpath, $PROGRAMS, "webapp:app"]
  env: {PYTHONDONTWRITEBYTECODE: "1"}
  client: URL_PATH=/ok $BIN/client http-once 20 100
  attach_after: 4s
  real: true
  cores: 0.1

- name: python-asyncio-healthy
  command: [/usr/bin/python3, $PROGRAMS/objects.py, tasks_that_end]
  attach_after: 3s
  cores: 0.06

- name: python-bounded-cache
  needs: [conda/python-3.14.0]
  command: [$CACHE/conda/python-3.14.0/bin/python, $PROGRAMS/objects.py, use_bounded_cache]
  attach_after: 3s
  cores: 0.06
