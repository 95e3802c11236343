"""What is said of a kernel that does not compile."""

import octile
from jit_case import JitTest, zeros


class Refusals(JitTest):
    def test_each_names_the_file_the_line_and_the_cause(self):
        for body, cause in (
            ("tl.map_elementwise(i, i)", "Octile lacks tl.map_elementwise"),
            ("x.to(tl.pointer_type(tl.float64))", "Octile lacks the type fp64"),
            ("y = 2**64", "does not fit in 64 bits"),
            ("tl.atomic_max(x.to(tl.pointer_type(tl.uint64)), 1)", "atomic max of uint64"),
            ("tl.make_tensor_descriptor(x, [4], [1], [4]).y", "lacks a descriptor's 'y'"),
            ("tl.dot_scaled(i, None, 'e3m2', i, None, 'e3m2')", "unknown format 'e3m2'"),
            (
                "tl.inline_asm_elementwise('brev.b32 $0, $1;', '=r,r', [i], i.dtype, True, 1)",
                "lacks the inline assembly 'brev.b32",
            ),
            (
                "tl.inline_asm_elementwise('mov.b32 $0, $1;', '=r,r', [i], i.dtype, True, 1)",
                "anything but single fp32",
            ),
            ("i.dtype.kind()", "Octile lacks a type's 'kind'"),
            ("tl.exp(y=0.5)", "exp has no parameter 'y'"),
            ("tl.topk(i, 8)", "fewer than 8 elements"),
            ("tl.dot(i[None, :, None], i[None, :])", "tl.dot takes"),
            ("i.item()", "Octile lacks a tensor's 'item'"),
            ("i.to(tl.float64)", "Octile lacks the type fp64"),
            ("y = 1e300", "Octile lacks the type fp64"),
            ("tl.atomic_add(x, 1, scope='sys')", "scope 'sys'"),
            ("tl.atomic_or(x, 1)", "no atomic or of f32"),
            ("tl.load(x).to(tl.float16, 'rtz')", "the rounding 'rtz'"),
            ("for j in range(n): break", "Octile lacks `break`"),
            ("for j in range(n): return", "`return` in a loop"),
            ("with x: pass", "Octile lacks `with`"),
            ("y = lambda: 1", "Octile lacks Python's Lambda"),
            ("[].append(i)", "has no attribute 'append'"),
            (
                "tl.load(x.to(tl.pointer_type(tl.int8)), volatile=True)",
                "volatile loads of a single int8",
            ),
            ("i[0] = 1", "assignment to i\\[0\\]"),
            ("y = i[0]", "a tensor's index is None"),
            ("y = *i, n", "a tensor cannot be unpacked"),
            ("y = z", "'z' is not defined"),
            ("tl.arange(0, n)", "must be a constexpr"),
            ("tl.arange(0, 6)", "power of two"),
            ("i + tl.arange(0, 8)", "\\[4\\] and \\[8\\] do not broadcast"),
            ("i.to(tl.int8) + 300", "300 is out of the range of int8"),
            ("i // i.to(tl.uint32)", "differ in sign"),
            ("x + 0.5", "a pointer moves by an integer"),
            ("tl.store(x, i)", "a single pointer takes no mask or value"),
            ("if i > 0: pass", "a condition is one value"),
            ("for j in range(n): n += 0.5", "type of 'n', which is int32 and also fp32"),
            ("if n > 0: y = 1\n    y + 1", "'y' is assigned on only one side"),
            ("if n > 0: n = i\n    n + 1", "'n' is int32\\[4\\] and also int32"),
            ("for j in range(n): y = j\n    y + 1", "'y' is first assigned in a loop"),
            ("tl.static_assert(1 > 2, 'why')", "static assertion is false: why"),
        ):
            source = f"def kernel(x, n):\n    i = tl.arange(0, 4)\n    {body}\n"
            place = f"kernel.py:{len(body.splitlines()) + 2}: "
            with (
                self.subTest(body),
                self.assertRaisesRegex(octile.CompilationError, f"{place}.*{cause}"),
            ):
                self.function_in_file("kernel", source)[(1,)](zeros(4), 4)
