/* What the application needs from your board. */
#ifndef BOARD_H
#define BOARD_H

#include <stddef.h>

void board_init(void);
void board_write(const char *text, size_t length);

#endif
