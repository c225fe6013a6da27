#include "mcuprof_port.h"

int main(void) {
    mcuprof_runner_main();
    return 0;
}
