from editor_samples import odd_model, protoc_text
from pygments.lexers import get_lexer_by_name, get_lexer_for_filename, guess_lexer
from pygments.token import Comment, Error, Keyword, Name, Number, String

import onnxtext
from onnxtext.editor.lexers import ModelLexer, PatchLexer
from onnxtext.patch.language.reference import all_steps


def kinds(lexer, text):
    tokens = list(lexer().get_tokens_unprocessed(text))
    assert "".join(token for _, _, token in tokens) == text
    return {token: kind for _, kind, token in tokens}


def test_pygments_finds_them():
    assert isinstance(get_lexer_by_name("onnxtext"), ModelLexer)
    assert isinstance(get_lexer_by_name("onnxpatch"), PatchLexer)
    assert isinstance(get_lexer_for_filename("deploy.onnxpatch"), PatchLexer)
    assert isinstance(get_lexer_for_filename("model.txtpb"), ModelLexer)
    assert isinstance(guess_lexer(onnxtext.load(odd_model()).text), ModelLexer)


def test_model_tokens():
    found = kinds(ModelLexer, 't { f: [-inf, 1e-5f] s: "a\\"#" type: INT }  # note\n#@ raw')
    wanted = {
        "t": Name.Tag,
        "f": Name.Attribute,
        "-inf": Number,
        "1e-5f": Number,
        '"a\\"#"': String,
        "INT": Name.Constant,
        "# note": Comment.Single,
        "#@ raw": Comment.Preproc,
    }
    assert wanted.items() <= found.items()


def test_patch_tokens():
    found = kinds(PatchLexer, 'insert { node { input: ["@in", "@@x", $p] } } sort { }')
    wanted = {"insert": Keyword, "sort": Keyword, "node": Name.Tag, '"@@x"': String}
    assert (wanted | {'"@in"': Name.Variable, "$p": Name.Variable}).items() <= found.items()


def test_the_examples_of_all_steps_have_no_error_token():
    for step in all_steps().values():
        assert Error not in kinds(PatchLexer, step.example).values()


def test_a_weight_is_one_token_even_without_its_end():
    for ending in ('"', ""):
        weight = '"' + '\\001a\\"' * 500_000 + ending
        assert kinds(ModelLexer, f"raw_data: {weight}")[weight] is String


def test_the_corpus_has_no_error_token(corpus):
    for path in corpus:
        text = onnxtext.load(path).text
        assert Error not in kinds(ModelLexer, text).values(), path
        if len(text) < 5000:
            assert Error not in kinds(ModelLexer, protoc_text(path.read_bytes(), path)).values()
