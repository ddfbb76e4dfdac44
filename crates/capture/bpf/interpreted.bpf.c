// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// The maps and the types of the walkers in interpreter/, which run within other objects' programs.
#include "interpreter/maps.h"

// These bring their types into the skeleton.
const enum language *unused_language;
const enum step_kind *unused_kind;
const enum text_part *unused_part;
const struct step *unused_step;
const struct steps_header *unused_steps;
const struct text_header *unused_text;
