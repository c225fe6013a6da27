/* A kernel for a CUSTOM operator named SimpleAdd, which adds two int32 tensors.
 *
 *     python make_model.py simple_add.tflite
 *     mcuprof profile simple_add.tflite --kernel simple_add.c
 */
#include "mcuprof_kernel.h"

/* Runs in model_init, so checks here cost no cycles in an inference. */
static int check(const mcuprof_node_t *node) {
    if (node->input_count != 2 || node->output_count != 1) {
        return 1;
    }
    for (size_t i = 0; i < node->input_count; ++i) {
        if (node->inputs[i].type != MCUPROF_INT32 || node->inputs[i].size != node->outputs[0].size) {
            return 2;
        }
    }
    return node->outputs[0].type == MCUPROF_INT32 ? 0 : 2;
}

static int add(const mcuprof_node_t *node) {
    const int32_t *a = node->inputs[0].data, *b = node->inputs[1].data;
    int32_t *sum = node->outputs[0].data;
    for (size_t i = 0; i < node->outputs[0].size; ++i) {
        sum[i] = a[i] + b[i];
    }
    return 0;
}

MCUPROF_KERNEL(.op = "SimpleAdd", .prepare = check, .invoke = add, .profile = "Profile");
