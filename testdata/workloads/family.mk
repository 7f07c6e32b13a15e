PROGRAMS += family
