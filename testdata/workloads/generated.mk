PROGRAMS += generated
