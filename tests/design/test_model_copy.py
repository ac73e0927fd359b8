from tests.trials import design


def test_a_changed_copy_works_out_its_properties_again():
    first = design(arms=["A", "B"])
    assert len(first.max_per_arm) == 2
    assert len(first.model_copy(update={"arms": ["A", "B", "C"]}).max_per_arm) == 3
