"""The models against direct transcriptions of the papers."""

import pytest
import torch

from gcbm_serve.records.concepts import ConceptSchema
from training.fitting.objective import nt_xent
from training.models.families.vip import project
from training.models.graph import ConceptGraph
from training.models.model import model_class
from training.models.scales import ScoreScale
from training.settings.configuration import recipes, resolve_settings
from training.settings.families import FAMILIES
from training.settings.run import GraphSettings, Settings

K = 6
SCHEMA = ConceptSchema.from_names("abcdef")
NONE = torch.full((4, K), -1.0)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def model_of(settings, *sizes):
    return model_class(settings)(settings, *sizes)


def random_graph(**settings):
    graph = ConceptGraph(K, GraphSettings(**settings))
    torch.nn.init.normal_(graph.weights)
    return graph


def printed_equation_1(adjacencies, v_act, v_emb, sigma, embedding_sigma):
    for a in adjacencies:
        a = a + torch.eye(K)
        d = torch.diag(a.abs().sum(1) ** -0.5)
        v_emb = embedding_sigma(d @ a @ d @ (v_act[:, None] * v_emb))
        v_act = sigma(d @ a @ d @ v_act)
    return v_act, v_emb.mean(0)


@pytest.mark.parametrize(
    ("name", "sigma", "embedding_sigma"),
    [("relu", torch.relu, torch.relu), ("elu", torch.nn.functional.elu, lambda v: v)],
)
def test_graph_equation_1_and_its_gradient(name, sigma, embedding_sigma):
    graph, scores, text = random_graph(propagation="paper", sigma=name), torch.randn(4, K), torch.randn(K, 5)
    propagation = graph(scores, NONE, ScoreScale(SCHEMA))
    ours = propagation.logits, graph.pooled_embedding(text, propagation.activations)
    rows = [printed_equation_1(graph.adjacency(), row, text, sigma, embedding_sigma) for row in scores]
    printed = tuple(map(torch.stack, zip(*rows, strict=True)))
    torch.testing.assert_close(ours, printed)
    gradients = [
        torch.autograd.grad(act.sum() + emb.square().sum(), graph.weights) for act, emb in (ours, printed)
    ]
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize("layer", [{}, {"intervention": "anchor", "head_reads_logits": True}])
def test_choosing_one_value_of_a_group_is_the_same_as_also_denying_the_others(name, layer):
    schema = ConceptSchema.from_names(["g::a", "g::b", "g::c", "d"], exclusive=["g"])
    shape = (5, 5) if FAMILIES[name].locates else (5,)
    model = model_of(Settings(model=name, layer=layer), schema, shape, 3)
    reading = model.layer.read(model.state(torch.randn(20, *shape)))._replace(logits=0.3 * torch.randn(20, 4))
    one, all_three = (torch.tensor([row]).expand(20, -1) for row in ([1.0, -1, -1, -1], [1.0, 0, 0, -1]))
    answer = model.classify(reading, one)
    torch.testing.assert_close(answer.head_input, model.classify(reading, all_three).head_input)
    was_wrong = answer.concepts.own_probs[:, :3].argmax(1) != 0
    assert torch.equal(answer.concepts.contradicted.sum(1), 2 * was_wrong)


def test_nt_xent():
    anchors, views = torch.randn(3, 5), torch.randn(3, 5)
    e = [[(torch.cosine_similarity(a, v, dim=0) / 0.3).exp() for v in views] for a in anchors]
    expected = -sum((e[i][i] / sum(e[i])).log() for i in range(3)) / 3
    torch.testing.assert_close(nt_xent(anchors, views, 0.3), expected)


def test_vip_equation_1():
    z, v = torch.randn(2, 3, 5), torch.randn(K, 5)
    expected = [
        [[(row @ v_k + (row / row.norm()) @ v_k).relu() for row in image] for v_k in v] for image in z
    ]
    torch.testing.assert_close(project(z, v), torch.tensor(expected))
    assert project(torch.zeros(1, 3, 5), v).isfinite().all()


def vip_after_overrides(model="vip", **layer):
    """Concept 0 is contradicted, concept 1 confirmed, and the others are left alone."""
    vip = model_of(resolve_settings(model=model, layer=layer), SCHEMA, (9, 7), 2)
    reading = vip.layer.read(vip.state(torch.randn(4, 9, 7)))
    override = NONE.clone()
    override[:, 0], override[:, 1] = reading.logits[:, 0] < 0, reading.logits[:, 1] > 0
    return vip.layer, reading, override, vip.classify(reading, override).head_input


@pytest.mark.parametrize("intervention", ["anchor", "reflect", "replace"])
def test_vip_interventions(intervention):
    layer, reading, override, moved = vip_after_overrides(intervention=intervention)
    positive, negative, expected = layer.anchors.positive, layer.anchors.negative, reading.embeddings.clone()
    for k in (0, 1) if intervention == "replace" else (0,):
        anchor = torch.where(override[:, k, None] == 1, positive, negative)
        expected[:, k] = positive + negative - expected[:, k] if intervention == "reflect" else anchor
    torch.testing.assert_close(moved, expected)


def test_vip_equation_10_mirrors_a_wrong_concept_in_the_plane():
    layer, reading, _, moved = vip_after_overrides("vip-lp", intervention="reflect")
    u, w, b = reading.embeddings, layer.plane.weight[0], layer.plane.bias
    torch.testing.assert_close(moved[:, 0], u[:, 0] - 2 * ((u[:, 0] @ w + b) / (w @ w))[:, None] * w)
    torch.testing.assert_close(moved[:, 1:], u[:, 1:])


def test_vip_equations_2_and_3():
    layer, reading, _, _ = vip_after_overrides(margin=0.1)
    u, anchors, labels = reading.embeddings, layer.anchors, torch.randint(2, (4, K)).float()
    gap = (u - anchors.negative).norm(dim=-1) - (u - anchors.positive).norm(dim=-1)
    torch.testing.assert_close(reading.logits, anchors.scale * gap)
    margin = torch.where(labels == 1, 0.1, -0.1)
    torch.testing.assert_close(layer.with_margin(reading.logits, labels), anchors.scale * (gap - margin))


def test_a_margin_never_gives_the_label_away():
    layer, *_ = vip_after_overrides(margin=0.1)
    layer.anchors.scale.data.fill_(-2)
    moved = layer.with_margin(torch.zeros(2), torch.tensor([1.0, 0.0]))
    torch.testing.assert_close(moved, torch.tensor([-0.2, 0.2]))


@pytest.mark.parametrize(
    ("model", "count"), [("cbm", 254296), ("cem", 744681), ("probcbm", 746185), ("vip", 289625)]
)
def test_vip_table_1(model, count):
    cub = ConceptSchema.from_names(map(str, range(112)))
    built = model_of(resolve_settings(f"vip-paper-{model}"), cub, (1 + 7 * 7, 512), 200)
    assert sum(parameter.numel() for parameter in built.parameters()) == count


@pytest.mark.parametrize("recipe", recipes())
def test_every_recipe_builds_a_model_that_answers(recipe):
    settings = resolve_settings(recipe, concepts="words.txt" if recipe.endswith(("pcbm", "lf-cbm")) else None)
    shape = (5, 7) if settings.spatial else (7,)
    model = model_of(settings, SCHEMA, shape, 3)
    assert model(model.state(torch.randn(4, *shape)))[0].shape == (4, 3)


def test_scores_are_mapped_between_their_percentiles():
    scale, scores = ScoreScale(SCHEMA), torch.arange(101.0)[:, None].expand(-1, K)
    scale.fit(scores)
    assert scale.probabilities(scores[[0, 5, 50, 99]], NONE)[:, 0].tolist() == [0, 0, 0.5, 1]
    assert scale.activations(scores[:2], torch.tensor([[0.0], [1.0]]).expand(-1, K))[:, 0].tolist() == [5, 95]
