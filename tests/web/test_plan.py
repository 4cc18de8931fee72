QUESTION = {"baseline": 0.13, "target": 0.15}


def test_an_operator_gets_a_plan(server):
    answer = server.admin.post("/v1/plan", json=QUESTION)
    assert (answer.status_code, answer.json()["subjects_per_variant"]) == (200, 4720)


def test_nobody_else_does(server):
    assert server.anyone.post("/v1/plan", json=QUESTION).status_code == 401
    assert server.backend.post("/v1/plan", json=QUESTION).status_code == 403


def test_a_bad_question_is_a_problem_that_names_its_cause(server):
    for more, cause in (({"powr": 0.9}, "powr"), ({"power": 0.01}, "above `alpha`")):
        answer = server.admin.post("/v1/plan", json=QUESTION | more)
        assert answer.status_code == 400
        assert cause in answer.json()["detail"]
