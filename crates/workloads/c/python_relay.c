// A module for any CPython, through the stable ABI: relay(f) calls f from C.
// flags: -shared -fPIC -fno-optimize-sibling-calls
// variant python_relay.so:
#include <stddef.h>

#define ONE_ARGUMENT 8
#define STABLE_ABI 3

struct method {
	const char *name;
	void *(*function)(void *, void *);
	int flags;
	const char *doc;
};

struct module {
	long references;
	void *base[4];
	const char *name, *doc;
	long size;
	struct method *methods;
	void *hooks[4];
};

void *PyObject_CallObject(void *callable, void *arguments);
void *PyModule_Create2(struct module *module, int version);

static void *relay(void *module, void *callable)
{
	return PyObject_CallObject(callable, NULL);
}

void *PyInit_python_relay(void)
{
	static struct method methods[] = { { "relay", relay, ONE_ARGUMENT }, {} };
	static struct module module = { 1, .name = "python_relay", .size = -1, .methods = methods };

	return PyModule_Create2(&module, STABLE_ABI);
}
