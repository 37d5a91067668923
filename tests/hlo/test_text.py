"""Reading and printing modules."""

import random
import re

import pytest

import hloom
from hloom import hlo

DUMP = r"""HloModule jit_f, is_scheduled=true, input_output_alias={ {}: (0, {}, may-alias) }, entry_computation_layout={(f32[2,3]{0,1}, /*index=1*/(s32[], pred[]))->f32[2]{0}}

FileNames
1 "caf\303\251.py"

FunctionNames
1 "f"

FileLocations
1 {file_name_id=1 function_name_id=1 line=12 end_line=12 column=4 end_column=9}

StackFrames
1 {file_location_id=1 parent_frame_id=1}


%sum.1 (a: f32[], b: f32[]) -> f32[] {
  %a = f32[] parameter(0)
  %b = f32[] parameter(1)
  ROOT %add = f32[] add(f32[] %a, f32[] %b)
}

%unused () -> s32[] {
  ROOT %one = s32[] constant(1)
}, execution_thread="host"

ENTRY %main (x: f32[2,3], t: (s32[], /*index=1*/pred[])) -> f32[2] {
  %x = f32[2,3]{0,1:T(8,128)(2,1)S(1)} parameter(0), sharding={devices=[2,1]<=[2]}
  %t = (s32[], pred[]) parameter(1), sharding={{replicated}, {maximal device=0}}
  %i = s32[] get-tuple-element((s32[], pred[]) %t), index=0 // a remark
  %zero = f32[] constant(0)
  %table = f32[2,2]{1,0} constant({ { /*i0=0*/ 1, -inf }, { nan, 2.5e-3 } })
  %c = f32[2]{0} custom-call(%x, /*index=1*/%table), custom_call_target="a\"b\n", literal=s32[] 3, backend_config={"k":"}","n":{"m":[1]}}
  ROOT %r = f32[2]{0} reduce(%x, %zero), dimensions={1}, to_apply=%sum.1, control-predecessors={%c, %i}, metadata={op_name="jit(f)/sum{" stack_frame_id=1}
}
"""


def entry(body):
    return f"ENTRY main {{\n{body}\n}}"


def test_a_dump_is_understood():
    module = hlo.parse(DUMP)
    main = module.entry
    assert module.entry_layout.parameters[0].layout == (0, 1)
    assert [c.name for c in module.computations] == ["unused", "sum.1", "main"]
    assert main["x"].shape.layout_details == "T(8,128)(2,1)S(1)"
    assert main["c"].attr("custom_call_target") == 'a"b\n'
    assert main["c"].attr("backend_config") == '{"k":"}","n":{"m":[1]}}'
    assert main.root.control_predecessors == (main["c"], main["i"])
    metadata = main.root.metadata
    assert metadata.op_name == "jit(f)/sum{"
    assert (metadata.source_file, metadata.source_line) == ("café.py", 12)


def test_xla_reads_the_printed_dump_as_it_reads_the_dump():
    read = pytest.importorskip("jaxlib.xla_client").hlo.hlo_module_from_text
    got, want = (read(text).to_string().splitlines() for text in (str(hlo.parse(DUMP)), DUMP))
    assert sorted(got) == sorted(want)


@pytest.mark.parametrize(
    "text", ["\ufeff" + DUMP, DUMP.replace("\n", "\r\n"), f"/* a */{DUMP}// b"]
)
def test_files_as_people_save_them(text):
    assert str(hlo.parse(text)) == str(hlo.parse(DUMP))


def test_a_tuple_element_may_be_written_with_a_hash():
    def parse(line):
        return hlo.parse(f"ENTRY main {{\n t = (s32[], (f32[2], f32[3])) parameter(0)\n{line}\n}}")

    root = parse("ROOT y = add(%t#1#1, f32[3] t#1#1), control-predecessors={%t#0}").entry.root
    assert root.operands[0] is root.operands[1]
    assert root.shape.dims == (3,)
    assert root.control_predecessors[0].attr("index") == 0
    with pytest.raises(hlo.ParseError, match=":3:17: .*get-tuple-element"):
        parse("ROOT y = negate(t#2)")


def test_lines_that_look_alike_keep_what_is_their_own():
    lines = [
        "x = f32[2]{0} parameter(0)",
        "y = f32[3]{0} parameter(1)",
        'a = f32[2]{0} sine(x), metadata={op_name="a"}',
        'b = f32[2]{0} sine(a), metadata={op_name="b"}',
        "c = f32[2]{0} sine(b)",
        "d = f32[2]{0} sine(c), control-predecessors={a}",
        "e = f32[2]{0} sine(d), control-predecessors={a}",
        "f = f32[2]{0} sine(e)\n , control-predecessors={b}",
    ]

    def parse(*more):
        return hlo.parse("\n".join(["ENTRY main {", *lines, *more, "}"])).entry

    entry = parse()
    assert [x.metadata and x.metadata.op_name for x in map(entry.__getitem__, "abc")] == [
        "a",
        "b",
        None,
    ]
    assert [entry[name].control_predecessors[0].name for name in "def"] == ["a", "a", "b"]
    with pytest.raises(hlo.ParseError, match=":11:1: g: "):
        parse("g = f32[2]{0} sine(y)")
    with pytest.raises(hlo.ParseError, match="c is defined twice"):
        parse("c = f32[2]{0} sine(b)")


def test_header_entry_and_root_may_be_left_out():
    module = hlo.parse("f { a = f32[] parameter(0) }  g { a = f32[] parameter(0)  b = negate(a) }")
    assert (module.name, module.entry.name, module.entry.root.name) == ("g", "g", "b")


@pytest.mark.parametrize(
    "tail",
    [
        'frobnicate(x), dimensions=odd, knobs={a={1,2} b="},"}, calls=f',
        "negate(x), replica_groups=[2,2]<=[2,2]T(1,0)",
        "negate(x), replica_groups=mesh['a'=2,'b'=2] {'a'}, last=1",
        'custom-call(x), custom_call_target="t", backend_config="\\000\\377 {"',
        'custom-call(x), custom_call_target="t", literal=( f32[] 1, s32[2]{0} {1, 2} )',
    ],
)
def test_what_is_not_understood_is_printed_back(tail):
    line = f"y = f32[] {tail}"
    text = "f { a = f32[] parameter(0) }" + entry(f"x = f32[] parameter(0)\n{line}")
    assert f"  ROOT {line}\n" in str(hlo.parse(text))


@pytest.mark.parametrize("spelling", ["type=TOTALORDER", "order=TOTAL"])
def test_both_spellings_of_total_order(spelling):
    text = entry(f"x = f32[] parameter(0)  y = pred[] compare(x, x), direction=LT, {spelling}")
    assert hlo.parse(text).entry.root.attrs == {"direction": "LT", "type": "TOTALORDER"}


@pytest.mark.parametrize(
    ("line", "column", "message"),
    [
        ("y = f32[] negate(xx)", 18, "xx is not defined before this point; did you mean 'x'?"),
        ("x = f32[] negate(x)", 1, "x is defined twice"),
        ("y = f33[] negate(x)", 5, "unknown element type 'f33'"),
        ("y = f32[-1] negate(x)", 5, "'-1' is not a size"),
        ("y = f32[2,2]{0,0} broadcast(x)", 5, "the layout must list each"),
        ("y = f32[] negate(s32[] x)", 24, "x has shape f32[], not s32[]"),
        ("y = f32[] negate(x x)", 20, "expected ',' or ')', found 'x)'"),
        ("y = f32[] reverse(x), dimensions={a}", 34, "dimensions must be a list of integers"),
        ("y = f32[] negate(x), a=1, a=2", 27, "a is given twice"),
        ("y = f32[] negate(x), a=(1", 24, "this '(' is never closed"),
        ("y = f32[] call(x), to_apply=main", 29, "main is not defined"),
        ("y = f32[2] negate(x)", 1, "y: the shape is given as f32[2]"),
        ("y = f32[3] constant({1, 2})", 21, "the values are not laid out as f32[3]"),
        ("y = f32[2,2] constant({{1}, {2, 3, 4}})", 23, "the values are not laid out"),
        ("y = f32[999999999999] constant({1})", 32, "the values are not laid out"),
        ("y = s8[2] constant({1, 200})", 20, "'200' is not a value of type s8"),
        ("y = s32[] constant(1.5)", 20, "'1.5' is not a value of type s32"),
        ("y = f16[] constant(1e9)", 20, "'1e9' is not a value of type f16"),
        ("y = f32[] constant(nan(0x0))", 20, "'nan(0x0)' is not a value of type f32"),
        ("y = " + "(" * 10_000, 70, "tuples are nested more than 64 deep"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_errors_give_the_place(line, column, message):
    with pytest.raises(hlo.ParseError, match=re.escape(f"a.hlo:3:{column}: {message}")):
        hlo.parse(entry(f"x = f32[] parameter(0)\n{line}"), source="a.hlo")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "expected a computation, found the end of the text"),
        ("f { }", "expected an instruction"),
        ("f { x = f32[] parameter(0) } /* g", "expected a computation, found '/*'"),
        ("f { x = f32[] parameter(1) }", "this must be 0, not 1"),
        ("f { ROOT x = f32[] parameter(0)  ROOT y = negate(x) }", "more than one ROOT"),
        (entry("x = f32[] parameter(0)") * 2, "only one ENTRY"),
        (
            "HloModule m, entry_computation_layout={()->s32[]}\nf { x = f32[] constant(1) }",
            "the result of entry_computation_layout must be f32[], not s32[]",
        ),
        (
            "f0 { x = f32[] constant(1) }"
            + "".join(f"f{i + 1} {{ x = call(), to_apply=f{i} }}" for i in range(101)),
            "calls are nested more than 100 deep",
        ),
    ],
    ids=lambda value: value[:30],
)
def test_faults_of_a_whole_module(text, message):
    with pytest.raises(hlo.ParseError, match=re.escape(message)):
        hlo.parse(text)


def test_damaged_text_is_refused_or_prints_and_reads_back():
    rng = random.Random(0)
    words = re.findall(r"\w+|\s+|.", DUMP)
    for _ in range(1500):
        damaged = list(words)
        damaged[rng.randrange(len(words))] = rng.choice(["", "-1", "9" * 30, rng.choice(words)])
        try:
            text = str(hlo.parse("".join(damaged)))
        except hloom.HloomError:
            continue
        assert str(hlo.parse(text)) == text


def test_printed_names_are_legal_and_distinct():
    x = hlo.parameter(0, hlo.parse_shape("f32[2,2]"), name="f32")
    y = hlo.reduce(
        hlo.reduce(x, hlo.constant(0, x.dtype), [0], "add"), hlo.constant(1, x.dtype), [0], "add"
    )
    y.name = "1st sum"
    text = str(hlo.Module("my module", hlo.Computation("add_f32", y)))
    module = hlo.parse(text)
    assert len({c.name for c in module.computations}) == 3
    assert (module.entry.name, module.entry.root.name) == ("add_f32", "_1st_sum")
    xla = pytest.importorskip("jaxlib.xla_client")
    assert xla.hlo.hlo_module_from_text(text).name == "my_module"


def test_metadata_built_in_python_keeps_its_text():
    metadata = hlo.Metadata.of(op_name='a="b" é', source_file="c.py", source_line=3)
    assert (metadata.op_name, metadata.source_file, metadata.source_line) == ('a="b" é', "c.py", 3)
    assert hlo.Metadata("stack_frame_id=7").source_file == ""


def test_what_jax_prints_and_xla_dumps_reads_back():
    jax = pytest.importorskip("jax")

    def f(x, i):
        y = jax.lax.fori_loop(0, 3, lambda _, y: jax.nn.softmax(y @ x), x)
        y = jax.lax.cond(i[0] > 0, jax.numpy.sort, jax.numpy.sin, y)
        return y.at[i].add(x[i]).cumsum(0), y.argmax(1)

    lowered = jax.jit(f).lower(jax.numpy.ones((4, 4)), jax.numpy.arange(2))
    for text in lowered.as_text("hlo", debug_info=True), lowered.compile().as_text():
        module = hlo.parse(text)
        assert hlo.structure_key(hlo.parse(str(module)).entry) == hlo.structure_key(module.entry)
        assert __file__ in {x.metadata.source_file for x in module.post_order() if x.metadata}
