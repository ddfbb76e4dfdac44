# One function, and the table that Go 1.20 would write for it. Go's own are too large to mutate well.
	.text
	.globl _start
_start:	.fill 256, 1, 0x90

	.section .gopclntab, "a"
table:	.long 0xfffffff1
	.byte 0, 0, 1, 8
	.quad 1, 1, _start
	.quad names - table, units - table, files - table, values - table, index - table
names:	.asciz "main.main"
units:	.long 0
files:	.asciz "main.go"
values:	.byte 0
file:	.byte 2, 0x80, 2, 0
line:	.byte 20, 0x80, 1, 2, 0x80, 1, 0
	.balign 8
index:	.long 0, record - index, 256
record:	.long 0, 0, 0, 0, 0, file - values, line - values, 0, 0
