# Matches lines against patterns that change, and so are compiled each time.
# Perl 5.32.1 loses a list of characters whenever it compiles one like these.
use strict;
use warnings;

my $harmless_strings = ($ENV{LOAD} // '') eq 'busy' ? 600 : 0;
while (1) {
	for my $unit (1 .. 30) {
		my $pattern = "disk\\s$unit";
		'DISK 7 is full' =~ /$pattern/i;
	}
	for my $length (1 .. $harmless_strings) {
		my $line = ['x' x $length];
	}
	select undef, undef, undef, 0.01;
}
