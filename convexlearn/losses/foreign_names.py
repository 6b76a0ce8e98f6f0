"""What other libraries call our losses: R, scikit-learn, statsmodels, glum, Keras, PyTorch, XGBoost
and LightGBM. A name is matched whatever its case and punctuation."""

_BY_OUR_NAME = {
    "`squared`": (
        "mse rmse l2 l2_loss ls ols least_squares gaussian normal linear regression squared_error "
        "squared_loss mean_squared_error mse_loss reg:squarederror reg:linear"
    ),
    "`absolute`": (
        "mae l1 l1_loss lad laplace median absolute_error absolute_loss mean_absolute_error "
        "least_absolute_deviation regression_l1 reg:absoluteerror"
    ),
    "`quantile`, with its level as `tau`": (
        "pinball pinball_loss mean_pinball_loss check rq quantreg quantile_loss reg:quantileerror"
    ),
    "`expectile`": "als asymmetric_least_squares asymmetric_squared expectreg",
    "`huber`": "smooth_l1 smooth_l1_loss huber_loss rlm",
    "`epsilon_insensitive`": "svr eps_regression",
    "`minimax`": "chebyshev linf max_error",
    "`hinge`": "svm svc hinge_loss binary:hinge",
    "`squared_hinge`": "l2_svm l2_hinge",
    "`logistic`": (
        "binomial quasibinomial bernoulli logit log binary bce bce_loss bce_with_logits "
        "bce_with_logits_loss binary_cross_entropy binary_log_loss binary:logistic reg:logistic "
        "logistic_regression"
    ),
    "`logistic` for two classes or shares, and `softmax` for more classes": (
        "log_loss cross_entropy cross_entropy_loss xentropy nll nll_loss"
    ),
    "`softmax`": (
        "multinomial multinom mnlogit mlogit multiclass maxent categorical_cross_entropy "
        "sparse_categorical_cross_entropy mlogloss multi_log_loss multi:softmax multi:softprob"
    ),
    "`multiclass_hinge`": "crammer_singer categorical_hinge multi_margin_loss",
    "`cloglog`": "complementary_log_log gompit",
    "`exponential`": "adaboost",
    "`poisson`": "quasipoisson count:poisson poisson_deviance mean_poisson_deviance",
    "`gamma`": "reg:gamma gamma_deviance mean_gamma_deviance",
    "`tweedie`": "tw reg:tweedie compound_poisson tweedie_deviance mean_tweedie_deviance",
    "`negative_binomial`, whose `theta` is 1/alpha": (
        "nb nb2 negbin negbinom negbinomial nbinom nbinom2 glm.nb NegativeBinomial"
    ),
    "`cox`": "coxph coxnet phreg survival survival:cox proportional_hazards partial_likelihood",
    "`ordinal`": (
        "polr clm ologit ordered ordered_logit ordered_model proportional_odds cumulative "
        "cumulative_logit"
    ),
    "`pairwise`": "ranksvm svmrank rank:pairwise ranking margin_ranking_loss auc",
}

FOREIGN_NAMES = {
    "".join(filter(str.isalnum, name.lower())): ours
    for ours, names in _BY_OUR_NAME.items()
    for name in names.split()
}
