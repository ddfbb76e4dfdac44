// A program that loads Python as a library, and runs it.
// usage: python_host LIBPYTHON ARGUMENT...
// flags: -ldl -fno-optimize-sibling-calls
#include <dlfcn.h>
#include <err.h>
#include <stddef.h>

int main(int count, char **arguments)
{
	void *library = count > 1 ? dlopen(arguments[1], RTLD_NOW | RTLD_GLOBAL) : NULL;
	int (*run)(int, char **) = library ? dlsym(library, "Py_BytesMain") : NULL;

	if (!run)
		errx(2, "cannot load Python: %s", dlerror());
	return run(count - 1, arguments + 1);
}
