"""The COLMAP commands that other programs run, by their source, with some files that each then reads."""

CALLERS = {
    "nerfstudio": (
        """
        colmap -h | grep '^COLMAP [34]'
        colmap feature_extractor --database_path d.db --image_path photos --ImageReader.single_camera 1 \\
            --ImageReader.camera_model OPENCV --SiftExtraction.use_gpu 1
        colmap vocab_tree_matcher --database_path d.db --SiftMatching.use_gpu 1 \\
            --VocabTreeMatching.vocab_tree_path "my data/vocab_tree.fbow"
        colmap mapper --database_path d.db --image_path photos --output_path sparse \\
            --Mapper.ba_global_function_tolerance=1e-6
        colmap bundle_adjuster --input_path sparse/0 --output_path sparse/0 \\
            --BundleAdjustment.refine_principal_point 1
        """,
        ["sparse/0/cameras.bin", "sparse/0/images.bin"],
    ),
    "gaussian-splatting": (
        """
        colmap feature_extractor --database_path d.db --image_path photos --ImageReader.single_camera 1 \\
            --ImageReader.camera_model OPENCV --SiftExtraction.use_gpu 0
        colmap exhaustive_matcher --database_path d.db --SiftMatching.use_gpu 0
        colmap mapper --database_path d.db --image_path photos --output_path sparse \\
            --Mapper.ba_global_function_tolerance=0.000001
        colmap image_undistorter --image_path photos --input_path sparse/0 --output_path . \\
            --output_type COLMAP
        """,
        ["sparse/points3D.bin", "images/0003.jpg"],
    ),
    "instant-ngp": (
        """
        colmap feature_extractor --ImageReader.camera_model OPENCV --ImageReader.camera_params "" \\
            --SiftExtraction.estimate_affine_shape=true --SiftExtraction.domain_size_pooling=true \\
            --ImageReader.single_camera 1 --database_path d.db --image_path photos
        colmap sequential_matcher --SiftMatching.guided_matching=true --database_path d.db
        colmap mapper --database_path d.db --image_path photos --output_path sparse
        colmap bundle_adjuster --input_path sparse/0 --output_path sparse/0 \\
            --BundleAdjustment.refine_principal_point 1
        mkdir text
        colmap model_converter --input_path sparse/0 --output_path text --output_type TXT
        """,
        ["text/cameras.txt", "text/images.txt"],
    ),
    "LLFF": (
        """
        colmap feature_extractor --database_path d.db --image_path photos --ImageReader.single_camera 1
        colmap exhaustive_matcher --database_path d.db
        colmap mapper --database_path d.db --image_path photos --output_path sparse --Mapper.num_threads 16 \\
            --Mapper.init_min_tri_angle 4 --Mapper.multiple_models 0 --Mapper.extract_colors 0
        """,
        ["sparse/0/points3D.bin"],
    ),
}
