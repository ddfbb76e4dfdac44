// Compiled to assembly by python-offsets, against the headers of one version of CPython.
#define Py_BUILD_CORE 1
#include <Python.h>
#include <frameobject.h>
#include <stddef.h>

#include <pycore_interp.h>
#include <pycore_runtime.h>
#if PY_MINOR_VERSION >= 14
#include <pycore_interpframe_structs.h>
#elif PY_MINOR_VERSION >= 11
#include <pycore_frame.h>
#endif

#define EMIT(name, value, place) asm volatile(".ascii \"" #name " %0 %1\"" ::"i"(value), "i"(place))
#define VALUE(name, value) EMIT(name, value, 0)
#define FIELD(name, type, field) VALUE(name, offsetof(type, field))
#if PY_MINOR_VERSION >= 13
#define PLACE(published) offsetof(_Py_DebugOffsets, published)
#else
#define PLACE(published) 0
#endif
#define PUBLISHED(name, type, field, published) EMIT(name, offsetof(type, field), PLACE(published))

// What the readers take to be the same in every version.
_Static_assert(offsetof(PyObject, ob_type) == 8, "");
_Static_assert(offsetof(PyVarObject, ob_size) == 16, "");
_Static_assert(offsetof(PyTypeObject, tp_basicsize) == 32, "");
_Static_assert(offsetof(PyBytesObject, ob_sval) == 32, "");
_Static_assert(offsetof(PyASCIIObject, length) == 16, "");
_Static_assert(offsetof(PyASCIIObject, state) == 32, "");
_Static_assert(sizeof(struct _gil_runtime_state) >= 208, "");
_Static_assert(offsetof(struct _gil_runtime_state, switch_mutex) < 208, "");

void offsets(void)
{
	VALUE(minor, PY_MINOR_VERSION);
	PUBLISHED(runtime_interpreters, _PyRuntimeState, interpreters.head,
		  runtime_state.interpreters_head);
	FIELD(runtime_main_thread, _PyRuntimeState, main_thread);
	PUBLISHED(interpreter_next, PyInterpreterState, next, interpreter_state.next);
#if PY_MINOR_VERSION >= 11
	PUBLISHED(interpreter_threads, PyInterpreterState, threads.head,
		  interpreter_state.threads_head);
#else
	FIELD(interpreter_threads, PyInterpreterState, tstate_head);
#endif
#if PY_MINOR_VERSION >= 12
	PUBLISHED(interpreter_gil, PyInterpreterState, ceval.gil, interpreter_state.ceval_gil);
#else
	FIELD(runtime_gil, _PyRuntimeState, ceval.gil);
#endif

	PUBLISHED(thread_previous, PyThreadState, prev, thread_state.prev);
	PUBLISHED(thread_next, PyThreadState, next, thread_state.next);
	PUBLISHED(thread_interpreter, PyThreadState, interp, thread_state.interp);
	PUBLISHED(thread_id, PyThreadState, thread_id, thread_state.thread_id);
#if PY_MINOR_VERSION >= 13
	PUBLISHED(thread_frame, PyThreadState, current_frame, thread_state.current_frame);
#elif PY_MINOR_VERSION >= 11
	FIELD(thread_cframe, PyThreadState, cframe);
	FIELD(cframe_frame, _PyCFrame, current_frame);
	FIELD(cframe_previous, _PyCFrame, previous);
#else
	FIELD(thread_frame, PyThreadState, frame);
#endif

#if PY_MINOR_VERSION >= 13
	PUBLISHED(frame_code, _PyInterpreterFrame, f_executable, interpreter_frame.executable);
	PUBLISHED(frame_instruction, _PyInterpreterFrame, instr_ptr, interpreter_frame.instr_ptr);
#elif PY_MINOR_VERSION >= 11
	FIELD(frame_code, _PyInterpreterFrame, f_code);
	FIELD(frame_instruction, _PyInterpreterFrame, prev_instr);
#endif
#if PY_MINOR_VERSION >= 11
	PUBLISHED(frame_previous, _PyInterpreterFrame, previous, interpreter_frame.previous);
	PUBLISHED(frame_size, _PyInterpreterFrame, localsplus, interpreter_frame.localsplus);
#else
	FIELD(frame_code, PyFrameObject, f_code);
	FIELD(frame_instruction, PyFrameObject, f_lasti);
	FIELD(frame_previous, PyFrameObject, f_back);
	FIELD(frame_size, PyFrameObject, f_blockstack);
#endif
#if PY_MINOR_VERSION >= 12
	PUBLISHED(frame_owner, _PyInterpreterFrame, owner, interpreter_frame.owner);
	VALUE(last_python_owner, FRAME_OWNED_BY_FRAME_OBJECT);
#endif

#if PY_MINOR_VERSION == 11
	FIELD(frame_is_entry, _PyInterpreterFrame, is_entry);
#endif
#if PY_MINOR_VERSION >= 11
	_Static_assert(FRAME_OWNED_BY_GENERATOR == 1, "");
	FIELD(frame_generator, _PyInterpreterFrame, owner);
	// Backwards from the frame, which is within its generator.
	VALUE(generator_link,
	      offsetof(PyGenObject, gi_iframe) - offsetof(PyGenObject, gi_exc_state.previous_item));
#else
	FIELD(frame_generator, PyFrameObject, f_gen);
	FIELD(generator_link, PyGenObject, gi_exc_state.previous_item);
#endif
#if PY_MINOR_VERSION == 9
	FIELD(frame_executing, PyFrameObject, f_executing);
	FIELD(frame_values_top, PyFrameObject, f_stacktop);
#endif

	PUBLISHED(code_file, PyCodeObject, co_filename, code_object.filename);
	PUBLISHED(code_first_line, PyCodeObject, co_firstlineno, code_object.firstlineno);
#if PY_MINOR_VERSION >= 10
	PUBLISHED(code_lines, PyCodeObject, co_linetable, code_object.linetable);
#else
	FIELD(code_lines, PyCodeObject, co_lnotab);
#endif
#if PY_MINOR_VERSION >= 11
	PUBLISHED(code_name, PyCodeObject, co_qualname, code_object.qualname);
	PUBLISHED(code_size, PyCodeObject, co_code_adaptive, code_object.co_code_adaptive);
	FIELD(code_first_traceable, PyCodeObject, _co_firsttraceable);
#else
	FIELD(code_name, PyCodeObject, co_name);
	VALUE(code_size, sizeof(PyCodeObject));
#endif
	VALUE(ascii_size, sizeof(PyASCIIObject));
	VALUE(compact_size, sizeof(PyCompactUnicodeObject));
#if PY_MINOR_VERSION >= 13
	EMIT(free_threaded, 0, PLACE(free_threaded));
#endif
}
