PROGRAMS += sleepy
