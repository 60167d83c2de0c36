"""Ops that most programs never call. Each module loads when one of its names is first used.

For each module: the names that are both a function and a method, those that are functions alone, and those that
are methods or attributes alone. A test keeps these lists equal to what the modules export.
"""

NAMES: dict[str, tuple[str, str, str]] = {
    "arranging": (
        "adjoint dsplit fliplr flipud hsplit repeat_interleave roll rot90 tensor_split tile vsplit",
        "atleast_1d atleast_2d atleast_3d cartesian_prod column_stack combinations constant_pad_nd dstack hstack "
        "meshgrid row_stack vstack",
        "unfold",
    ),
    "bessel": (
        "i0",
        "",
        "i0_",
    ),
    "complex_and_sparse": (
        "imag istft",
        "complex polar real sparse_coo_tensor sparse_csc_tensor sparse_csr_tensor view_as_complex view_as_real",
        "cdouble cfloat chalf coalesce sparse_mask to_dense to_sparse to_sparse_coo to_sparse_csc to_sparse_csr",
    ),
    "contractions": (
        "addbmm addmv addr baddbmm cross inner kron",
        "chain_matmul einsum tensordot",
        "addbmm_ addmv_ addr_ baddbmm_",
    ),
    "counting": (
        "bincount count_nonzero histc histogram nonzero_static unique unique_consecutive",
        "bucketize histogramdd isin searchsorted unravel_index",
        "",
    ),
    "decompositions": (
        "qr svd",
        "",
        "",
    ),
    "determinants": (
        "det logdet slogdet",
        "",
        "",
    ),
    "diagonals": (
        "diag diag_embed diagflat diagonal trace tril triu",
        "block_diag tril_indices triu_indices",
        "fill_diagonal_ tril_ triu_",
    ),
    "gamma": (
        "digamma igamma igammac lgamma lgamma_ mvlgamma polygamma",
        "",
        "digamma_ igamma_ igammac_ mvlgamma_ polygamma_",
    ),
    "gaussian": (
        "erfc erfc_ erfinv erfinv_",
        "",
        "",
    ),
    "least_squares": (
        "pinverse",
        "pca_lowrank svd_lowrank",
        "",
    ),
    "limits": (
        "",
        "finfo iinfo",
        "",
    ),
    "logarithms": (
        "exp2 exp2_ logaddexp logaddexp2 logcumsumexp logit xlogy",
        "",
        "logit_ xlogy_",
    ),
    "matrix_functions": (
        "matrix_exp matrix_power",
        "vander",
        "_nuclear_norm",
    ),
    "numbers": (
        "conj conj_physical copysign float_power fmax fmin frac frexp gcd heaviside is_conj is_neg isneginf isposinf "
        "isreal lcm ldexp nan_to_num nextafter resolve_conj resolve_neg signbit",
        "rsub",
        "__rdiv__ conj_physical_ copysign_ float_power_ frac_ gcd_ heaviside_ lcm_ ldexp_ nan_to_num_ nextafter_",
    ),
    "solving": (
        "cholesky cholesky_inverse cholesky_solve inverse lu lu_solve triangular_solve",
        "lu_unpack",
        "",
    ),
    "sorting": (
        "argsort cummax cummin kthvalue median mode msort nanmedian nanquantile quantile sort topk",
        "",
        "",
    ),
    "trigonometry": (
        "acos acos_ acosh acosh_ angle arccos arccos_ arccosh arccosh_ arcsin arcsin_ arcsinh arcsinh_ arctan arctan2 "
        "arctan_ arctanh arctanh_ asin asin_ asinh asinh_ atan atan2 atan_ atanh atanh_ cosh cosh_ deg2rad hypot "
        "rad2deg sinc sinh sinh_ tan tan_",
        "",
        "arctan2_ atan2_ deg2rad_ hypot_ rad2deg_ sinc_",
    ),
}
