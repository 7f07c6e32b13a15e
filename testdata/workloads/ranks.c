/* Two MPI ranks that make different calls. Only rank 0 has the standard input. */
#include "workload.h"
#include <mpi.h>
#include <signal.h>

int main(int argc, char **argv)
{
	int rank, value = 0, pids[2], pid = getpid();
	sigset_t go;

	sigemptyset(&go);
	sigaddset(&go, SIGCONT);
	CHECK(!sigprocmask(SIG_BLOCK, &go, NULL));
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Gather(&pid, 1, MPI_INT, pids, 1, MPI_INT, 0, MPI_COMM_WORLD);
	/* Rank 1 waits outside MPI, so that it is in no call when the probes come. */
	if (rank == 0) {
		checkpoint("%d %d", pids[0], pids[1]);
		CHECK(!kill(pids[1], SIGCONT));
	} else {
		CHECK(sigwaitinfo(&go, NULL) == SIGCONT);
	}

	for (int i = 0; i < 100; i++) {
		if (rank == 0)
			MPI_Send(&i, 1, MPI_INT, 1, 0, MPI_COMM_WORLD);
		else
			MPI_Recv(&value, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	}
	for (int i = 0; i < 25; i++)
		MPI_Allreduce(&rank, &value, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
	CHECK(value == 1);
	MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
	if (rank == 1)
		CHECK(MPI_Send(&value, 1, MPI_INT, 99, 0, MPI_COMM_WORLD) != MPI_SUCCESS);
	MPI_Finalize();
}
