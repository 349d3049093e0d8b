import pytest

from protocol import filenames


@pytest.mark.parametrize(
    ("pattern", "in_array", "expected"),
    [
        (b"", False, b"slurm-12.out"),
        (b"", True, b"slurm-10_23.out"),
        (b"%x-%u-%N-%J.%s.%t.%n.%r", False, b"a%j-al-n1-12.batch.0.0.2"),
        (b"%A_%a", False, b"12_4294967294"),
        (b"%4a.%b.%4x.%99j", True, b"0023.3.a%j.0000000012"),
        (b"100%%j %q %3 \xff%", False, b"100%j %q %3 \xff%"),
        (b"a\\%j", False, b"a%j"),
    ],
)
def test_patterns(pattern, in_array, expected):
    values = filenames.job_values(12, 10 * in_array, 23 if in_array else -1, "a%j", "al", 2, "n1")
    assert filenames.expand(filenames.output_pattern(pattern, in_array), values) == expected
