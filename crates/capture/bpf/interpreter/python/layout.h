// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Where a version of CPython keeps what is read: the rows of src/interpreter/python/offsets.txt.
#pragma once

// A field that a version lacks is 0.
struct python_layout {
	u16 minor;
	u16 runtime_interpreters;
	u16 runtime_main_thread;
	u16 runtime_gil;
	u16 interpreter_next;
	u16 interpreter_threads;
	u16 interpreter_gil;
	u16 thread_previous;
	u16 thread_next;
	u16 thread_interpreter;
	u16 thread_id;
	u16 thread_frame;
	u16 thread_cframe;
	u16 cframe_frame;
	u16 cframe_previous;
	u16 frame_size;
	u16 frame_code;
	u16 frame_instruction;
	u16 frame_previous;
	u16 frame_owner;
	u16 last_python_owner;
	u16 frame_is_entry;
	u16 frame_generator;
	u16 generator_link;
	u16 frame_executing;
	u16 frame_values_top;
	u16 code_size;
	u16 code_name;
	u16 code_file;
	u16 code_lines;
	u16 code_first_line;
	u16 code_first_traceable;
	u16 ascii_size;
	u16 compact_size;
	u16 free_threaded;
	u16 unused;
};
