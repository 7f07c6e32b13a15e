PROGRAMS += unseen
