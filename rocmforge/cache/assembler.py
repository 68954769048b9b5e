"""Decides whether inline assembly may read a file, which no compiler's dependency file would show.

GNU's assembler lists what it read. Clang's does not, so the cache looks at the assembly in the IR, where macros,
escapes and joined literals are already resolved, and accepts only directives that are known to be harmless.
"""

import re

_HARMLESS = re.compile(
    rb"""L\w*|text|data|bss|rodata|note|(?:push|pop)?section|previous|globl|global|local|weak|hidden|protected|type
    |size|set|equ|symver|ident|(?:p2|b)?align|byte|[248]byte|short|word|int|long|quad|zero|skip|space|fill|asci[iz]
    |string|cfi_\w+|(?:intel|att)_syntax|rept|endr|if|else|endif|\d+""",
    re.X,
)
_MODULE_ASM = re.compile(rb'\nmodule asm\b(?:\([^\n]*\))?((?:\s*"[^"]*")*)')
_INLINE_ASM = re.compile(rb' asm (?:[a-z]+ )*"([^"\n]*)", "')
_ESCAPE = re.compile(rb"\\([0-9A-F]{2})")
_CHARACTERS = re.compile(rb"[\t\n -\[\]-~]*")  # no backslash, by which an assembler macro builds words
_DOTTED_WORD = re.compile(rb"(?<!\w)\.(\w*\$?)")
_OPERAND = re.compile(rb"\$\{?\d")
# An operand can print a symbol's name. It must not be the start of .include, .incbin, .irp, .macro or .altmacro.
_DOTTED_SYMBOL = re.compile(rb'@"?(?:\\01)?\.(?![b-hj-ln-z_])')


def _is_harmless(assembly: bytes) -> bool:
    if not _CHARACTERS.fullmatch(assembly) or (b'"' in assembly and _OPERAND.search(assembly)):
        return False
    return all(_HARMLESS.fullmatch(word) for word in _DOTTED_WORD.findall(assembly))


def may_read_files(ir_text: bytes) -> bool:
    """Whether the assembly in a module of LLVM's IR holds anything but instructions and harmless directives."""
    blocks = [re.findall(rb'"([^"]*)"', block) for block in _MODULE_ASM.findall(ir_text)]
    inline = set(_INLINE_ASM.findall(ir_text))
    if not all(blocks) or (any(map(_OPERAND.search, inline)) and _DOTTED_SYMBOL.search(ir_text)):
        return True
    escaped = inline.union(*blocks)
    return not all(_is_harmless(_ESCAPE.sub(lambda code: bytes([int(code[1], 16)]), text)) for text in escaped)
