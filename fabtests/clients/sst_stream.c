/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * One end of an ADIOS2 SST stream over libfabric: "sst_stream write|read NAME". The reader checks
 * every value.
 */
#include <adios2_c.h>

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { STEPS = 10, VALUES = 1 << 18 };

static uint64_t values[VALUES];

static void require(bool holds, const char *what)
{
    if (!holds) {
        fprintf(stderr, "sst_stream: cannot %s\n", what);
        exit(EXIT_FAILURE);
    }
}

static void write_step(adios2_engine *engine, adios2_variable *variable, uint64_t step)
{
    for (uint64_t i = 0; i < VALUES; i++)
        values[i] = step * VALUES + i;
    require(adios2_put(engine, variable, values, adios2_mode_sync) == adios2_error_none, "put");
}

static void read_step(adios2_engine *engine, adios2_variable *variable, uint64_t step)
{
    require(variable && adios2_get(engine, variable, values, adios2_mode_sync) == adios2_error_none,
            "get");
    for (uint64_t i = 0; i < VALUES; i++)
        require(values[i] == step * VALUES + i, "find the values that were written");
}

int main(int argc, char **argv)
{
    require(argc == 3, "do without the arguments write|read NAME");
    const bool writes = strcmp(argv[1], "write") == 0;
    const size_t count = VALUES, start = 0;
    adios2_adios *adios = adios2_init_serial();
    adios2_io *io = adios2_declare_io(adios, "stream");

    adios2_set_engine(io, "SST");
    adios2_set_parameters(io, "DataTransport=RDMA, ControlInterface=lo, OpenTimeoutSecs=100");
    adios2_variable *own =
        writes ? adios2_define_variable(io, "values", adios2_type_uint64_t, 1, &count, &start,
                                        &count, adios2_constant_dims_true)
               : NULL;
    adios2_engine *engine = adios2_open(io, argv[2], writes ? adios2_mode_write : adios2_mode_read);
    require(engine != NULL, "open the stream");

    for (uint64_t step = 0; step < STEPS; step++) {
        adios2_step_status status = adios2_step_status_other_error;

        adios2_begin_step(engine, writes ? adios2_step_mode_append : adios2_step_mode_read, -1,
                          &status);
        require(status == adios2_step_status_ok, "begin a step");
        if (writes)
            write_step(engine, own, step);
        else
            read_step(engine, adios2_inquire_variable(io, "values"), step);
        require(adios2_end_step(engine) == adios2_error_none, "end a step");
    }
    require(adios2_close(engine) == adios2_error_none, "close the stream");
    adios2_finalize(adios);
    printf("%s: %d steps\n", argv[1], STEPS);
    return EXIT_SUCCESS;
}
