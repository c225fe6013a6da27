/* What a program needs of MinGW's start-up code when it is linked straight to Windows's own C library. */
#include <stdlib.h>

int main(void);

/* The linker's list: -1, the constructors with the last first, and NULL. */
extern void (*__CTOR_LIST__[])(void);

/* MinGW's compilers have main call this first. */
void __main(void) {
    size_t count = 0;
    while (__CTOR_LIST__[count + 1]) {
        ++count;
    }
    for (; count; --count) {
        __CTOR_LIST__[count]();
    }
}

void mainCRTStartup(void) {
    exit(main());
}
