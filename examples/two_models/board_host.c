/* The board, for trying the application on a computer. */
#include "board.h"

#include <stdio.h>

void board_init(void) {}

void board_write(const char *text, size_t length) {
    fwrite(text, 1, length, stdout);
}
