PROGRAMS += forking
